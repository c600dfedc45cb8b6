package instance

import (
	"context"
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

func (r *rig) awaitNodeCapabilities(want ...string) {
	r.t.Helper()
	r.eventually("the capabilities are known", func() bool { return slices.Equal(r.Driver().GetNodeCapabilities(), want) })
}

func TestG11ACapabilityCallThatHangsHoldsOnlyItsCaller(t *testing.T) {
	r := newRig(t)
	cured := make(chan struct{})
	d := r.driver("a", handlers{policy.NodeGetCapabilities: after(cured, nodeCapabilities(csi.NodeServiceCapability_RPC_EXPAND_VOLUME))})
	r.serve(Config{OnCapabilitiesChange: func() { t.Error("no caller had read other capabilities") }})
	r.wantServedBy("a")
	ctx, cancel := context.WithCancel(r.ctx)
	done := make(chan wire.Result)
	go func() { done <- r.Forward(ctx, method.Find(policy.NodeGetCapabilities), nil, wire.Forwarding{}) }()
	r.eventually("the caller's call is forwarded", func() bool { return d.count(policy.NodeGetCapabilities) == 2 })
	cancel()
	wantEnd(t, <-done, policy.Delivery_LOST, codes.Canceled, "")
	close(cured)
	r.awaitNodeCapabilities("EXPAND_VOLUME")
}

func TestG11CapabilitiesThatAreNotReadyAreTheLastKnownMeanwhile(t *testing.T) {
	r := newRig(t)
	ready := make(chan struct{})
	r.driver("a", handlers{policy.NodeGetCapabilities: nodeCapabilities(csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME)})
	r.serve(Config{})
	r.awaitNodeCapabilities("STAGE_UNSTAGE_VOLUME")
	later := nodeCapabilities(csi.NodeServiceCapability_RPC_EXPAND_VOLUME)
	r.awaitState(r.driver("b", handlers{policy.NodeGetCapabilities: until(ready, fail(codes.Unavailable), later)}), Serving)
	wantEnd(t, r.forward(policy.NodeGetCapabilities), answered, codes.Unavailable, "from the driver")
	r.awaitNodeCapabilities("STAGE_UNSTAGE_VOLUME")
	close(ready)
	r.awaitNodeCapabilities("EXPAND_VOLUME")
}

func TestG11ABypassForwardsCapabilityCalls(t *testing.T) {
	r := newRig(t)
	changed := make(chan struct{})
	r.driver("a", handlers{policy.NodeGetCapabilities: until(changed, nodeCapabilities(csi.NodeServiceCapability_RPC_EXPAND_VOLUME), fail(codes.Internal))})
	r.serve(Config{})
	r.awaitNodeCapabilities("EXPAND_VOLUME")
	close(changed)
	wantEnd(t, r.forward(policy.NodeGetCapabilities), answered, codes.OK, "")
	r.SetBypass(true)
	wantEnd(t, r.forward(policy.NodeGetCapabilities), answered, codes.Internal, "from the driver")
	r.SetBypass(false)
	wantEnd(t, r.forward(policy.NodeGetCapabilities), answered, codes.OK, "")
}

func TestG11HungCallsLeaveRoomOnALimitedDriver(t *testing.T) {
	for name, abandon := range map[string]bool{"running": false, "abandoned": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			const limit, calls = 2, 9
			cured := make(chan struct{})
			deaf := func(ss grpc.ServerStream) error {
				<-cured
				return say("late")(ss)
			}
			d := r.driver("a", handlers{policy.NodePublishVolume: deaf}, grpc.MaxConcurrentStreams(limit))
			r.serve(Config{})
			l := r.reservation(wire.Route{}, d)
			var running []<-chan wire.Result
			for range calls {
				ctx, cancel := context.WithCancel(r.ctx)
				t.Cleanup(cancel)
				if done := r.begin(ctx, l, d, policy.NodePublishVolume); abandon {
					cancel()
					<-done
				} else {
					running = append(running, done)
				}
				r.wantServedBy("a")
			}
			close(cured)
			for _, done := range running {
				wantBody(t, <-done, "late")
			}
			r.eventually("only one spare connection stays", func() bool {
				r.mu.Lock()
				defer r.mu.Unlock()
				return r.serving.open == 2
			})
			d.Stop()
			r.awaitState(d, Gone)
		})
	}
}
