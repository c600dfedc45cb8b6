package sidecar

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/csiward/csiward/deploy/internal/wiring"
)

// Repair points at the broker the callers of an injected workload that pass it by, as they do once
// the driver's own manifest is applied over it. It returns their names. With an error it has changed nothing.
func (w *Workload) Repair() (callers []string, err error) {
	found, err := wiring.ReadPassing(w.spec, wiring.Broker{
		Container: containerName, Socket: path.Join(socketDir, w.record.Socket), Front: w.record.Front, Driver: w.record.Driver,
	})
	if err != nil || len(found.Callers) == 0 {
		return nil, err
	}
	found.Redirect(&w.record.Redirection)
	w.save()
	return found.Callers, nil
}

// CheckDriver returns an error if an injected workload's sidecar does not suit the container that drivers
// names. It is not changed in place, because the state directory and the config depend on that container too.
func (w *Workload) CheckDriver(drivers []string) error {
	if !slices.ContainsFunc(drivers, w.HasContainer) || slices.Contains(drivers, w.record.Driver) {
		return nil
	}
	fresh, err := Open(w.object.Copy())
	if err != nil {
		return err
	}
	fresh.Remove()
	if _, err := fresh.Add(w.Image(), drivers); err != nil {
		return fmt.Errorf("--driver-container does not fit it: %w", err)
	}
	user := func(w *Workload) string { return w.container().Text("securityContext", "runAsUser") }
	if user(fresh) != user(w) || fresh.Flags().SeesMounts != w.Flags().SeesMounts {
		return errors.New("its sidecar has another user or other mounts than --driver-container would give it; run inject --remove, and inject the result")
	}
	return nil
}
