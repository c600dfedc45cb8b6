package broker_test

import (
	"fmt"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csiward/csiward/broker/internal/core/trace"
)

func TestEveryKindOfCallShowsThatItWaitsForTheDriver(t *testing.T) {
	t.Parallel()
	r := newRig(t, "drivers: [{waitForDriver: 1h}]\n")
	s, c := r.serve()
	r.driver.stop()
	s.awaitLog("no instance is connected")

	ctx := t.Context()
	calls := []func(){
		func() { c.attach("decoded, and changes state") },
		func() { _, _ = c.DeleteVolume(ctx, &csi.DeleteVolumeRequest{}) }, // malformed, so untracked
		func() { _, _ = c.ControllerGetVolume(ctx, &csi.ControllerGetVolumeRequest{VolumeId: "decoded"}) },
		func() { _, _ = c.GetCapacity(ctx, &csi.GetCapacityRequest{}) }, // never decoded
	}
	for _, call := range calls {
		go call()
	}
	eventually(t, fmt.Sprintf("all %d calls are %s", len(calls), trace.AwaitingDriver), func() bool {
		waiting := 0
		for _, running := range s.status().Running {
			if running.State == trace.AwaitingDriver {
				waiting++
			}
		}
		return waiting == len(calls)
	})
	startDriver(t, "test.csi", r.path("driver.sock"))
	eventually(t, "the calls have ended", func() bool { return len(s.status().Running) == 0 })
}
