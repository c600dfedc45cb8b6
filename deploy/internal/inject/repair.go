package inject

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/csiward/csiward/deploy/internal/sidecar"
)

// again handles a workload that has the sidecar: it repairs the callers, and changes what the options name.
func (r *run) again(ctx context.Context, w *sidecar.Workload, p listItem) error {
	r.found++
	if err := w.CheckDriver(r.DriverContainers); err != nil {
		return err
	}
	switch callers, err := w.Repair(); {
	case err != nil:
		r.refuse("%s has the sidecar, but its callers may pass it by: %v. If so, run inject --remove, and inject the result", w, err)
	case len(callers) > 0:
		r.note("%s is repaired: these containers passed the broker by, and now call it: %s", w, strings.Join(callers, ", "))
	}
	if err := r.change(ctx, w, p, r.configs[w.IsNode()]); err != nil {
		return err
	}
	for _, owned := range r.owned(w) {
		if sidecar.HoldsNotes(owned.object) {
			owned.remove()
			r.note("%s: the ConfigMap with its notes is left out, since applying this copy would undo later notes", w)
		}
	}
	if w.IsNode() && w.Restarts() {
		r.note("%s: this change restarts the driver's pods, which ends the FUSE mounts of any daemon in them", w)
	}
	return nil
}

// refuse notes something that the run was asked for and has not done.
func (r *run) refuse(format string, args ...any) {
	r.note(format, args...)
	r.refusals = append(r.refusals, fmt.Sprintf(format, args...))
}

// verdict is the error of a run that has gone through the whole input.
func (r *run) verdict() error {
	for _, name := range r.DriverContainers {
		if !r.containersFound[name] {
			return fmt.Errorf("--driver-container is %q, and no workload has a container of that name", name)
		}
	}
	if r.Strict && len(r.refusals) > 0 {
		return errors.New("--strict is set, and " + strings.Join(r.refusals, "\nand "))
	}
	return nil
}
