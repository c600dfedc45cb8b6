//go:build long

package instance

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

func TestG11UnderBypassOnlyAnUnresponsiveInstanceLosesItsVolumes(t *testing.T) {
	r := newRig(t)
	stuck, cured := make(chan struct{}), make(chan struct{})
	old := r.driver("a", handlers{
		policy.NodePublishVolume: hang, policy.NodeUnpublishVolume: after(cured, say("undone")),
		policy.Probe: until(stuck, fail(codes.Internal), after(cured, say(""))),
	})
	r.serve(Config{})
	earlier := r.begin(r.ctx, r.reservation(volume("v"), old), old, policy.NodePublishVolume)
	next := r.driver("b", nil)
	r.awaitState(next, Serving)
	doubted := wire.Route{Doubts: []wire.InstanceID{old.id}}
	diverted := r.begin(r.ctx, r.reservation(volume("v"), old), old, policy.NodePublishVolume)
	undoRoute := wire.Route{Volume: "w", Doubts: doubted.Doubts, Undo: true}
	undo := r.begin(r.ctx, r.reservation(undoRoute, old), old, policy.NodeUnpublishVolume)

	r.SetBypass(true)
	r.eventually("it has answered for longer than the limit", func() bool { return old.count(policy.Probe) > int(passOverAfter/probeEvery)+1 })
	r.reservation(doubted, old).Release()

	close(stuck)
	result := <-diverted
	if wantEnd(t, result, policy.Delivery_LOST, codes.Unavailable, "answers no Probe"); !result.Left {
		t.Error("the call is not marked to go on")
	}
	for _, route := range []wire.Route{volume("v"), doubted, {Prefer: old.id}} {
		r.reservation(route, next).Release()
	}
	r.reservation(undoRoute, old).Release()
	if len(earlier) > 0 || r.Gone(old.id) {
		t.Error("a call that would have waited without the broker has ended, or the instance counts as gone")
	}

	r.SetBypass(false)
	r.reservation(doubted, old).Release()
	close(cured)
	wantBody(t, <-undo, "undone")
}

func TestG11UnderBypassACallStopsWaitingForAnInstanceThatNeverFinishesDraining(t *testing.T) {
	r := newRig(t)
	old := r.driver("a", handlers{policy.NodePublishVolume: hang})
	r.serve(Config{})
	r.begin(r.ctx, r.reservation(volume("v"), old), old, policy.NodePublishVolume)
	go old.GracefulStop()
	r.awaitState(old, Draining)
	next := r.driver("b", nil)
	r.awaitState(next, Serving)
	var l wire.Reservation
	var err error
	w := r.startWaiter(func(ctx context.Context) { l, err = r.Acquire(ctx, volume("v")) })
	r.SetBypass(true)
	<-w.returned
	if must(t, err); l.Instance() != next.id {
		t.Errorf("the call went to %s", l.Instance())
	}
}

func TestG11UnderBypassAnUnresponsiveInstanceDoesNotHoldBackANewcomer(t *testing.T) {
	r := newRig(t)
	r.driver("a", handlers{policy.Probe: hang, policy.NodeGetInfo: hang})
	r.serve(Config{})
	r.SetBypass(true)
	r.awaitState(r.driver("b", handlers{policy.Probe: say(notReady)}), Serving)
}
