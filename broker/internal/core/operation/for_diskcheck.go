package operation

import (
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/plugins/policy"
)

// deviceWait is a device that a policy wants to see before the first attempt.
type deviceWait struct {
	path  string
	limit time.Duration
}

func (o *operation) planDevice(s *policy.Schedule) {
	if limit := guard.AwaitDevice(o.Method, s); limit > 0 && o.core.Disks != nil {
		o.devices = append(o.devices, deviceWait{s.AwaitDevice, limit})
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
