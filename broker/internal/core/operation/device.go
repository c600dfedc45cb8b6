package operation

import (
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// Disks knows the node's block devices; see package disks.
type Disks interface {
	// At returns nil unless the path shows the whole of a block device. Without probe it leaves out what only a mount can say.
	At(ctx context.Context, volume, path string, state mounts.PathState, probe bool) (d *policy.Disk, sure bool)
	// Ready reports whether the path is a block device with a size.
	Ready(device string) bool
}

// deviceWait is a device that a policy wants to see before the first attempt.
type deviceWait struct {
	path  string
	limit time.Duration
}

// planExtras takes the parts of a schedule that only some methods can have.
func (o *operation) planExtras(s *policy.Schedule) {
	if limit := guard.AwaitDevice(o.Method, s); limit > 0 && o.core.Disks != nil {
		o.devices = append(o.devices, deviceWait{s.AwaitDevice, limit})
	}
	if keep, pageBytes := guard.KeepReply(o.Method, s); keep > 0 {
		o.listing = listingPlan{Keep: keep, Bytes: pageBytes}
	}
}

// awaitDevices goes on without a device that does not come, since the driver may find
// it under another name. It leaves the driver half of the caller's time for that.
func (o *operation) awaitDevices(ctx context.Context) {
	for _, d := range o.devices {
		ready := func() bool { return o.core.Disks.Ready(d.path) }
		if ready() {
			continue
		}
		if deadline, ok := ctx.Deadline(); ok {
			d.limit = min(d.limit, time.Until(deadline)/2)
		}
		o.traced.Enter(trace.Queued)
		if !o.core.Await(ctx, d.limit, ready) && ctx.Err() == nil {
			o.enforced("no-device", guard.Limit, fmt.Sprintf("%s is no block device with a size after %s, so the call goes on without it; "+
				"if the device is there, give the broker the node's /dev", d.path, d.limit.Round(time.Second)))
		}
	}
}

// diskFact describes the device at the path that the call mounts or grows. Nothing is probed for a policy that observes.
func (f *facts) diskFact(l *chain.Link) *policy.Disk {
	o, p, disk := f.o, f.own(), &f.disk
	if o.core.Disks == nil || !o.Method.Node || o.Method.Kind != policy.Kind_CHANGE {
		return nil
	}
	if l.Observe {
		disk = &f.unprobedDisk
	}
	return disk.get(func() *policy.Disk {
		d, _ := o.core.Disks.At(f.ctx, o.Request.VolumeId, p.path, p.state.get(func() mounts.PathState { return f.look(p.path) }), !l.Observe)
		return d
	})
}

// stateForUndo adds the disk that an undo would tear down.
func (o *operation) stateForUndo(ctx context.Context) guard.State {
	s := o.known.StateForUndo()
	if o.core.Disks == nil {
		return s
	}
	var sure bool
	if s.Disk, sure = o.core.Disks.At(ctx, o.Request.VolumeId, o.known.Key.Location, s.Path, true); !sure {
		s.Path = mounts.PathState{Why: "it could not be seen who else uses its disk"}
	}
	if s.Disk == nil {
		return s
	}
	o.tapeEvent("", &policy.Event{Facts: &policy.Facts{Disk: s.Disk}})
	if o.Method.Subject == method.Publish && o.Request.StagingPath != "" {
		stage := o.known.Look(o.Request.StagingPath).Top
		s.BindsStage = stage != nil && stage.Device == s.Disk.Device
	}
	return s
}
