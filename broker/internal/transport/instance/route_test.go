package instance

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

func volume(id string) wire.Route { return wire.Route{Volume: id} }

func TestTheNewestServesAndAnOlderOneTakesOver(t *testing.T) {
	r := newRig(t)
	older := r.driver("z", nil)
	r.serve(Config{})
	newer := r.driver("a", nil)
	r.awaitState(newer, Serving)
	r.wantServedBy("a")
	r.reservation(wire.Route{Prefer: older.id}, older).Release()
	wantBody(t, r.Forward(r.ctx, method.Find(policy.NodeGetVolumeStats), nil, wire.Forwarding{Prefer: older.id}), "z")

	must(t, os.Chmod(older.path, 0o666))
	r.serve(Config{})
	r.awaitState(newer, Serving)
	r.awaitState(older, Standby)

	newer.Stop()
	r.wantServedBy("z")
	r.reservation(wire.Route{Prefer: newer.id}, older).Release()
	if r.Driver().GetVersion() != "z" || r.SocketMode() != 0o666 {
		t.Errorf("driver %v, mode %v", r.Driver(), r.SocketMode())
	}
}

func TestADrainingInstanceKeepsItsVolumes(t *testing.T) {
	r := newRig(t)
	finish := make(chan struct{})
	old := r.driver("a", handlers{policy.NodePublishVolume: after(finish, say("a"))})
	r.serve(Config{})
	l := r.reservation(volume("v"), old)
	done := r.begin(r.ctx, l, old, policy.NodePublishVolume)
	next := r.driver("b", nil)
	r.awaitState(next, Serving)
	r.reservation(volume("v"), old).Release()

	go old.GracefulStop()
	r.awaitState(old, Draining)
	r.reservation(volume("other"), next).Release()
	r.wantBlocked(volume("v")) // for longer than the grace
	if r.Gone(old.id) || r.statusOf(old.id).Calls != 1 {
		t.Fatalf("with a call running: %+v", r.statusOf(old.id))
	}
	close(finish)
	wantBody(t, <-done, "a")
	l.Release()
	l.Release()
	r.reservation(volume("v"), next).Release()
}

func TestALostCallTiesItsVolumeUntilAnOK(t *testing.T) {
	r := newRig(t)
	finish := make(chan struct{})
	old := r.driver("a", handlers{
		policy.NodePublishVolume: hang, policy.NodeExpandVolume: fail(codes.Internal), policy.NodeStageVolume: after(finish, say("")),
	})
	r.serve(Config{})
	l := r.reservation(volume("v"), old)
	beside := r.begin(r.ctx, l, old, policy.NodeStageVolume)
	ctx, cancel := context.WithCancel(r.ctx)
	done := r.begin(ctx, l, old, policy.NodePublishVolume)
	cancel()
	wantEnd(t, <-done, lost, codes.Canceled, "")
	close(finish)
	wantBody(t, <-beside, "")
	l.Release()
	next := r.driver("b", nil)
	r.awaitState(next, Serving)

	// Neither an error nor a read settles it.
	for _, name := range []string{policy.NodeExpandVolume, policy.NodeGetVolumeStats, policy.NodeUnpublishVolume} {
		l := r.reservation(volume("v"), old)
		l.Call(r.ctx, method.Find(name), nil)
		l.Release()
	}
	r.reservation(volume("v"), next).Release()
}

func TestADeadInstanceKeepsItsVolumesForTheGrace(t *testing.T) {
	r := newRig(t)
	old := r.driver("a", handlers{policy.NodePublishVolume: hang})
	r.serve(Config{Grace: time.Hour})
	l := r.reservation(volume("v"), old)
	done := r.begin(r.ctx, l, old, policy.NodePublishVolume)
	old.Stop()
	wantEnd(t, <-done, lost, codes.Unavailable, "")
	l.Release()

	next := startDriver(t, old.path, "b", nil)
	r.reservation(volume("other"), next).Release()
	r.wantBlocked(volume("v"))
	r.wantBlocked(wire.Route{Volume: "w", Doubts: []wire.InstanceID{old.id, next.id}})
	wantEnd(t, publish(r.ctx, l, nil), unsent, codes.Unavailable, "") // never to the socket that took its place

	r.Reconfigure(Config{Addresses: []string{old.path}, Grace: grace})
	r.reservation(wire.Route{Volume: "v", Doubts: []wire.InstanceID{old.id}}, next).Release()
	if !r.Gone(old.id) {
		t.Error("the volume moved before its instance was gone")
	}
}

func TestDoubtsFromAnEarlierRun(t *testing.T) {
	r := newRig(t)
	dead, living, newest := r.driver("dead", nil), r.driver("living", nil), r.driver("newest", nil)
	dead.Stop()
	r.serve(Config{Addresses: []string{newest.path}})

	began := time.Now()
	if r.Gone(dead.id) {
		t.Error("gone before any grace")
	}
	r.reservation(wire.Route{Volume: "v", Doubts: []wire.InstanceID{dead.id}}, newest).Release()
	if !r.Gone(dead.id) || time.Since(began) < grace {
		t.Errorf("gone: %v, after %s", r.Gone(dead.id), time.Since(began))
	}

	// No address names it any more, yet it may be working.
	r.reservation(wire.Route{Volume: "v", Doubts: []wire.InstanceID{living.id}}, living).Release()
	newest.Stop()
	r.AwaitConnectedOrGone(r.ctx, living.id)
	r.awaitState(newest, Gone)
	r.wantBlocked(volume("other"))
	if r.Gone(living.id) || !r.Gone("not an ID") {
		t.Errorf("%+v", r.List())
	}
}

func TestListTokensStayOnTheirInstance(t *testing.T) {
	r := newRig(t)
	page := func(token string) string { return string(encode(&csi.ListVolumesResponse{NextToken: token})) }
	list := func(token string) wire.Result {
		return r.Forward(r.ctx, method.Find(policy.ListVolumes), encode(&csi.ListVolumesRequest{MaxEntries: 1, StartingToken: token}), wire.Forwarding{})
	}
	old := r.driver("a", handlers{policy.ListVolumes: say(page("of a"))})
	r.serve(Config{})
	wantBody(t, list(""), page("of a"))
	r.awaitState(r.driver("b", handlers{policy.ListVolumes: say(page("of b"))}), Serving)
	wantBody(t, list("of a"), page("of a"))
	wantBody(t, list(""), page("of b"))
	wantBody(t, list("never issued"), page("of b"))
	old.Stop()
	if got := list("of a"); got.Status.Code() != codes.Aborted || old.count(policy.ListVolumes) != 2 {
		t.Errorf("got %v after %d listings", got.Status, old.count(policy.ListVolumes))
	}
}

func TestALostReadIsSentAgainOnce(t *testing.T) {
	for name, row := range map[string]struct {
		method string
		deaths int
		want   policy.Delivery
	}{
		"a read":             {policy.NodeGetVolumeStats, 1, answered},
		"a read that kills":  {policy.NodeGetVolumeStats, 2, lost},
		"a call that writes": {policy.NodeExpandVolume, 1, lost},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.driver("survivor", nil)
			r.serve(Config{})
			victims := make([]*driver, row.deaths)
			for i := range victims {
				d := r.driver(fmt.Sprint(i), handlers{row.method: hang})
				r.awaitState(d, Serving)
				victims[len(victims)-1-i] = d
			}
			done := make(chan wire.Result)
			go func() { done <- r.forward(row.method) }()
			for _, d := range victims {
				r.eventually("the call arrives", func() bool { return d.count(row.method) == 1 })
				d.Stop()
			}
			if got := <-done; got.Delivery != row.want {
				t.Errorf("got %v, %v", got.Delivery, got.Status)
			}
		})
	}
}

// change does what an operation does: it moves an unsent call on.
func (r *rig) change(id string) error {
	for {
		l, err := r.Acquire(r.ctx, volume(id))
		if err != nil {
			return err
		}
		result := publish(r.ctx, l, []byte(id))
		l.Release()
		if result.Delivery != unsent {
			return result.Status.Err()
		}
	}
}

// workLog notices two instances at work on one volume.
type workLog struct {
	mu      sync.Mutex
	working map[string]map[string]int // calls by volume and instance
	clashes atomic.Int64
}

func (w *workLog) handler(label string) handler {
	add := func(id string, n int) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.working[id][label] += n; w.working[id][label] == 0 {
			delete(w.working[id], label)
		}
		if len(w.working[id]) > 1 {
			w.clashes.Add(1)
		}
	}
	return func(ss grpc.ServerStream) error {
		var m wire.Message
		if err := ss.RecvMsg(&m); err != nil {
			return err
		}
		add(string(m.Body), 1)
		time.Sleep(2 * time.Millisecond)
		add(string(m.Body), -1)
		return ss.SendMsg(&m)
	}
}
