package operation

import (
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/mounts"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/plugins/policy"
)

// Disks knows the node's block devices; see package disks.
type Disks interface {
	// At returns nil unless the path shows the whole of a block device.
	At(volume, path string, state mounts.PathState) *policy.Disk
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

// diskFact describes the device at the path that the call mounts or grows.
func (f *facts) diskFact() *policy.Disk {
	o, p := f.o, f.own()
	if o.core.Disks == nil || !o.Method.Node || o.Method.Kind != policy.Kind_CHANGE {
		return nil
	}
	return o.core.Disks.At(o.Request.VolumeId, p.path, p.state.get(func() mounts.PathState { return f.look(p.path) }))
}
