package sidecar

import "github.com/csiward/csiward/deploy/internal/yamledit"

const (
	devDir = "/dev"
	// The runtime cannot make its usual /dev/termination-log in a read-only /dev, and would not start the container.
	terminationKey, terminationLog = "terminationMessagePath", "/termination-log"
)

// SetDevices gives the broker the node's /dev, or takes it away, and reports whether that is a change.
func (w *Workload) SetDevices(wanted bool) (changed bool) {
	volumes, mounts := w.spec.Get("volumes"), w.container().Get("volumeMounts")
	switch present := volumes.Named(devVolume); {
	case wanted == (present != nil):
		return false
	case wanted:
		w.mount(volume{Name: devVolume, HostPath: hostPath{devDir, "Directory"}}, volumeMount{MountPath: devDir, ReadOnly: true})
		w.container().Set(terminationKey, yamledit.String(terminationLog))
	default:
		volumes.Remove(present)
		mounts.Remove(mounts.Named(devVolume))
		w.container().Remove(w.container().Get(terminationKey))
	}
	return true
}
