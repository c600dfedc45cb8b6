package instance

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

func TestAnAdoptedDriversCallsGoToWhoeverHasItsPath(t *testing.T) {
	r := newRig(t)
	finish := make(chan struct{})
	old := r.driver("a", handlers{policy.NodeUnpublishVolume: hang, policy.NodeStageVolume: after(finish, say("staged"))})
	r.serve(Config{Adopted: true, ForKubelet: true, Addresses: []string{old.path}})
	if asked := old.count(policy.ControllerGetCapabilities) + old.count(policy.GroupControllerGetCapabilities); asked > 0 || !r.forward(policy.NodeGetInfo).OK() {
		t.Fatalf("the driver got %d calls for a controller, or does not answer", asked)
	}
	ctx, giveUp := context.WithCancel(r.ctx)
	held := r.reservation(wire.Route{Volume: "lost"}, old)
	lost := r.begin(ctx, held, old, policy.NodeUnpublishVolume)
	giveUp()
	<-lost
	held.Release()
	running := r.begin(r.ctx, r.reservation(wire.Route{Volume: "running"}, old), old, policy.NodeStageVolume)

	info := &csi.NodeGetInfoResponse{NodeId: "another-node"}
	replacement := startDriver(t, old.path, "b", handlers{policy.NodeGetInfo: reply(info)})
	r.awaitState(replacement, Serving)
	wantBody(t, r.forward(policy.NodeGetInfo), string(encode(info)))
	r.reservation(wire.Route{Volume: "lost", Doubts: []wire.InstanceID{old.id}, Prefer: old.id}, replacement).Release()
	r.reservation(wire.Route{Volume: "lost", Doubts: []wire.InstanceID{old.id}, Undo: true}, old).Release()
	close(finish)
	wantBody(t, <-running, "staged")
}

// Kubelet restarts a container well within the grace. A call that went on at once would
// still be in doubt, so nothing could be undone, and the new driver would trust the leftover.
func TestAnAdoptedDriverThatIsBackAtOnceWaitsForTheDeadOnesGrace(t *testing.T) {
	r := newRig(t)
	old := r.driver("a", nil)
	config := Config{Adopted: true, Addresses: []string{old.path}, Grace: time.Hour}
	r.serve(config)
	old.Stop()
	r.eventually("its connections have closed", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return !r.instances[0].graceStart.IsZero()
	})
	replacement := startDriver(t, old.path, "b", nil)
	r.awaitState(replacement, Serving)

	doubted := wire.Route{Volume: "lost", Doubts: []wire.InstanceID{old.id}}
	r.wantBlocked(doubted)
	r.reservation(wire.Route{Volume: "other", Prefer: old.id}, replacement).Release()
	config.Grace = grace
	r.Reconfigure(config)
	r.reservation(doubted, replacement).Release()
}

func TestCallsStopWaitingForADriverThatIsLetGo(t *testing.T) {
	r := newRig(t)
	d := r.driver("a", nil)
	r.serve(Config{Adopted: true})
	d.Stop()
	r.eventually("the instance is gone", func() bool { return r.Gone(d.id) })
	var forwarded wire.Result
	var err error
	read := r.startWaiter(func(ctx context.Context) {
		forwarded = r.Forward(ctx, method.Find(policy.NodeGetInfo), nil, wire.Forwarding{})
	})
	write := r.startWaiter(func(ctx context.Context) { _, err = r.Acquire(ctx, wire.Route{Volume: "v"}) })
	r.StopWaiting()
	<-read.returned
	<-write.returned
	wantEnd(t, forwarded, policy.Delivery_UNSENT, codes.Unavailable, "has let this driver go")
	if err == nil || !strings.Contains(err.Error(), "has let this driver go") {
		t.Errorf("got %v", err)
	}
}
