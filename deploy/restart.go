package deploy

import (
	"cmp"
	"fmt"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/sidecar"
)

// guardMounts keeps a change from restarting the pods of a node's driver whose mounts may end with them.
func (r *run) guardMounts(w *sidecar.Workload) error {
	if !w.IsNode() {
		return nil
	}
	defer r.noteRestart(w)
	why, sign := "--on-delete says so", w.FUSESign(cmp.Or(r.configs[true], bundle.Default()), r.ofKind("CSIDriver"))
	switch {
	case r.OnDelete != nil && !*r.OnDelete:
		w.LetRoll(true)
		return nil
	case r.OnDelete != nil:
	case w.OnDelete() || (!w.Restarts() || w.Rolls()) && !w.Misjudged(sign):
		return nil
	case sign == "":
		w.LetRoll(false)
		return nil
	default:
		why = "a restart of the driver ends any FUSE mounts, and " + sign + ". To let its pods restart all the same, give --on-delete=false"
	}
	was := w.OnDelete()
	if err := w.SetOnDelete(); err != nil {
		return fmt.Errorf("%w, which it needs since %s", err, why)
	}
	if was {
		return nil
	}
	r.note("%s gets the update strategy OnDelete, since %s", w, why)
	if command := w.DropRollingUpdate(cmp.Or(w.Namespace(), r.Namespace)); command != "" {
		r.note("%s: if it runs already and is applied server-side, the API server refuses that until you run:", w)
		r.note("  %s", command)
	}
	return nil
}

// noteRestart says what applying a changed workload does to a node's driver.
func (r *run) noteRestart(w *sidecar.Workload) {
	switch {
	case !w.Restarts():
	case w.OnDelete():
		r.note("%s: applying this restarts no pod, and a node keeps the old one. Now, and at each later upgrade, replace them one node at a time:", w)
		r.noteReplacing(w)
	default:
		r.note("%s: this change restarts the driver's pods, which ends the FUSE mounts of any daemon in them", w)
	}
}

func (r *run) noteReplacing(w *sidecar.Workload) {
	for _, command := range w.ReplacePod(cmp.Or(w.Namespace(), r.Namespace)) {
		r.note("  %s", command)
	}
}

// restoreStrategy is for a workload that loses the sidecar. Once no pod has
// the sidecar, its own strategy finds nothing to replace, so the safe way has two steps.
func (r *run) restoreStrategy(w *sidecar.Workload) error {
	if keep := cmp.Or(r.OnDelete, new(w.GotOnDelete())); !w.IsNode() || !*keep {
		w.RestoreStrategy()
		return nil
	}
	if err := w.SetOnDelete(); err != nil {
		return fmt.Errorf("%w; leave out --on-delete", err)
	}
	r.note("%s keeps the update strategy OnDelete, since a restart ends any FUSE mounts; --on-delete=false restores its own now. "+
		"Apply this, and replace its pods as below, one node at a time. Then apply the driver's own manifests, which restarts nothing:", w)
	r.noteReplacing(w)
	return nil
}
