package operation_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// readyAt has every device from that time on.
type readyAt time.Time

func (readyAt) At(context.Context, string, string, mounts.PathState, bool) (*policy.Disk, bool) {
	return nil, true
}

func (at readyAt) Ready(string) bool { return !time.Now().Before(time.Time(at)) }

func TestACallWaitsForItsDeviceWithinBounds(t *testing.T) {
	for name, c := range map[string]struct {
		request             proto.Message
		device              string
		limit, ready, waits time.Duration
	}{
		"until it is there":         {stage(), "/dev/sdb", 20 * time.Second, 5 * time.Second, 5 * time.Second},
		"until the limit":           {stage(), "/dev/sdb", 20 * time.Second, forever, 20 * time.Second},
		"half of the caller's time": {stage(), "/dev/sdb", time.Hour, forever, 30 * time.Second},
		"not for another path":      {stage(), "/dev/../mnt/nfs", time.Hour, forever, 0},
		"not in a teardown":         {unstage(), "/dev/sdb", time.Hour, forever, 0},
	} {
		test(t, name, func(r *rig) {
			began := time.Now()
			r.core.Disks = readyAt(began.Add(c.ready))
			schedule := &policy.Schedule{AwaitDevice: c.device, AwaitDeviceMs: c.limit.Milliseconds()}
			r.use(r.deciding(nameOf(c.request), chain.Before, &policy.Decision{Schedule: schedule}))
			r.call(c.request, codes.OK)
			if took := time.Since(began); took < c.waits || took > c.waits+time.Second {
				r.Errorf("it waited %s, want %s", took, c.waits)
			}
		})
	}
}

// reporting is a driver that can report attachments.
type reporting struct{ *node }

func (reporting) Driver() *policy.Driver { return away{}.Driver() }

func TestAHungLookupDoesNotCostTheCallerItsOK(t *testing.T) {
	test(t, "detach", func(r *rig) {
		r.core.Instances = reporting{r.node}
		r.use(r.builtin("confirm", ""))
		r.script(cue{takes: 55 * time.Second}, cue{takes: forever})
		began := time.Now()
		r.call(detach("n"), codes.OK)
		if r.wantSent("ControllerUnpublishVolume", "ControllerGetVolume"); time.Since(began) >= time.Minute {
			r.Error("the OK came after the caller's deadline")
		}
	})
}
