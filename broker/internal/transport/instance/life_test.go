package instance

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

func TestSocketsAreFoundAsTheyAppear(t *testing.T) {
	for name, address := range map[string]string{
		"missing directories":    "a/b[1]/csi.sock",
		"a glob":                 "a/b?1?/*.sock",
		"globs in directories":   "*/*/csi.sock",
		"a path that is unclean": "a//./*/csi.sock",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.start(Config{Addresses: []string{r.dir + "/" + address}})
			ctx, cancel := context.WithTimeout(r.ctx, moment)
			defer cancel()
			if err := r.AwaitFirst(ctx); !errors.Is(err, context.DeadlineExceeded) || r.Driver() != nil {
				t.Fatalf("with no driver: %v", err)
			}
			must(t, os.MkdirAll(r.dir+"/a/b[1]", 0o700))
			startDriver(t, r.dir+"/a/b[1]/csi.sock", "a", nil)
			r.wantServedBy("a")
		})
	}
}

func TestDirectoriesToWatch(t *testing.T) {
	r := newRig(t)
	must(t, os.MkdirAll(r.dir+"/x/y", 0o700))
	for address, want := range map[string][]string{
		"x/y/*.sock":   {"x/y"},
		"x/no/no/sock": {"x"},
		"*/y/sock":     {"", "x", "x/y"},
	} {
		for i := range want {
			want[i] = filepath.Join(r.dir, want[i])
		}
		if got := directories(filepath.Join(r.dir, address)); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", address, got, want)
		}
	}
}

func TestOwnSocketsAndOtherNamesAreNoInstances(t *testing.T) {
	r := newRig(t)
	d := r.driver("a", nil)
	r.serve(Config{})
	r.openFront()
	must(t, os.Symlink(r.at("front"), r.at("to-front")))
	must(t, os.Symlink(d.path, r.at("to-a")))
	must(t, os.WriteFile(r.at("plain"), nil, 0o600))
	r.scan()
	if list := r.List(); len(list) != 1 || list[0].ID != d.id {
		t.Fatalf("%+v", list)
	}
}

func TestAnInstanceServesOnAfterItsSocketIsRemoved(t *testing.T) {
	r := newRig(t)
	old := r.driver("a", nil)
	r.serve(Config{})
	next := startDriver(t, old.path, "b", nil)
	r.awaitState(next, Serving)
	old.GracefulStop() // unlinks the new instance's socket
	r.awaitState(old, Gone)
	r.scan()
	r.wantServedBy("b")
	if _, err := os.Stat(next.path); err == nil || r.Gone(next.id) {
		t.Fatalf("stat: %v; %+v", err, r.List())
	}
}

func TestAClosedConnectionIsNotDeath(t *testing.T) {
	r := newRig(t)
	d := r.driver("a", nil, grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 300 * time.Millisecond}))
	r.serve(Config{Grace: time.Nanosecond})
	r.eventually("it was connected to again", func() bool {
		r.wantServedBy("a")
		if r.Gone(d.id) {
			t.Fatal("gone while its socket accepts")
		}
		return d.count(policy.GetPluginInfo) >= 3
	})
}

func TestAStaleSocketIsGone(t *testing.T) {
	r := newRig(t)
	listener := listen(t, r.at("stale"))
	if unix, ok := listener.(*net.UnixListener); ok {
		unix.SetUnlinkOnClose(false)
	}
	must(t, listener.Close())
	r.start(Config{})
	r.eventually("gone", func() bool {
		r.AwaitConnectedOrGone(r.ctx, idAt(t, r.at("stale")))
		return r.Gone(idAt(t, r.at("stale")))
	})
	r.eventually("it says why it waits", func() bool {
		ctx, cancel := context.WithTimeout(r.ctx, moment)
		defer cancel()
		return r.AwaitFirst(ctx) != nil && strings.Contains(r.out.String(), "refuses connections")
	})
}

func TestWhileTheDriverIsAway(t *testing.T) {
	r := newRig(t)
	d := r.driver("a", handlers{policy.NodeGetCapabilities: nodeCapabilities(csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME)})
	r.serve(Config{WaitForDriver: moment})
	live := r.forward(policy.NodeGetCapabilities)
	wantBody(t, r.forward(policy.Probe), "")
	if n := d.count(policy.NodeGetCapabilities); n != 1 || d.count(policy.NodeGetInfo) != 0 {
		t.Errorf("a lone instance got %v", d.calls)
	}
	d.Stop()
	r.eventually("disconnected", func() bool { return !r.Connected() })

	wantBody(t, r.forward(policy.Probe), string(encode(&csi.ProbeResponse{Ready: wrapperspb.Bool(false)})))
	wantBody(t, r.forward(policy.NodeGetCapabilities), string(live.Body))
	wantEnd(t, r.forward(policy.ControllerGetCapabilities), answered, codes.Unimplemented, "from the driver")
	wantEnd(t, r.forward(policy.NodeGetInfo), unsent, codes.Unavailable, "within 150ms")
	if _, err := r.Acquire(r.ctx, wire.Route{}); status.Code(err) != codes.Unavailable {
		t.Errorf("Acquire: %v", err)
	}
	if got := r.Driver().GetNodeCapabilities(); !slices.Equal(got, []string{"STAGE_UNSTAGE_VOLUME"}) {
		t.Errorf("capabilities: %v", got)
	}
}

func TestNodeGetInfoWaitsOutASlowStart(t *testing.T) {
	r := newRig(t)
	started := make(chan struct{})
	d := r.driver("a", handlers{policy.GetPluginInfo: until(started, fail(codes.Unavailable), reply(&csi.GetPluginInfoResponse{Name: "test.csi"}))})
	r.start(Config{WaitForDriver: time.Millisecond})
	r.eventually("it says why", func() bool { return strings.Contains(r.statusOf(d.id).Reason, "GetPluginInfo failed") })
	var result wire.Result
	w := r.startWaiter(func(ctx context.Context) {
		result = r.Forward(ctx, method.Find(policy.NodeGetInfo), nil, wire.Forwarding{})
	})
	time.Sleep(moment) // far past WaitForDriver, which has begun by now
	r.wantWaiting(w)
	close(started)
	<-w.returned
	wantBody(t, result, string(encode(&csi.NodeGetInfoResponse{NodeId: "node"})))
}

func TestOddCapabilityErrorsAreNotCached(t *testing.T) {
	r := newRig(t)
	cured := make(chan struct{})
	d := r.driver("a", handlers{
		policy.NodeGetCapabilities:       until(cured, fail(codes.Internal), nodeCapabilities(csi.NodeServiceCapability_RPC_EXPAND_VOLUME)),
		policy.ControllerGetCapabilities: fail(codes.Unavailable), // of a service that it does not offer
	})
	r.serve(Config{OnCapabilitiesChange: func() { t.Error("no caller had read other capabilities") }})
	wantEnd(t, r.forward(policy.NodeGetCapabilities), answered, codes.Internal, "from the driver")
	close(cured)
	wantEnd(t, r.forward(policy.NodeGetCapabilities), answered, codes.OK, "")
	wantEnd(t, r.forward(policy.NodeGetCapabilities), answered, codes.OK, "")
	if got := r.Driver().GetNodeCapabilities(); !slices.Equal(got, []string{"EXPAND_VOLUME"}) || d.count(policy.NodeGetCapabilities) != 3 {
		t.Errorf("capabilities %v after %d calls", got, d.count(policy.NodeGetCapabilities))
	}
}

func TestOnlyChangedCapabilitiesAreAnnounced(t *testing.T) {
	r := newRig(t)
	const stage, expand = csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, csi.NodeServiceCapability_RPC_EXPAND_VOLUME
	var changes atomic.Int64
	r.driver("a", handlers{policy.NodeGetCapabilities: nodeCapabilities(stage, expand)})
	r.serve(Config{OnCapabilitiesChange: func() { changes.Add(1) }})
	r.awaitState(r.driver("reordered", handlers{policy.NodeGetCapabilities: nodeCapabilities(expand, stage)}), Serving)
	fewer := r.driver("fewer", handlers{policy.NodeGetCapabilities: nodeCapabilities(stage)})
	r.awaitState(fewer, Serving)
	fewer.Stop()
	r.awaitState(fewer, Gone)
	r.Close()
	if n := changes.Load(); n != 2 {
		t.Errorf("%d changes announced, want one there and one back", n)
	}
}

func TestRefusals(t *testing.T) {
	zoned := &csi.NodeGetInfoResponse{NodeId: "node", AccessibleTopology: &csi.Topology{Segments: map[string]string{"zone": "b"}}}
	for reason, row := range map[string]struct {
		own       handlers
		takesOver bool
	}{
		`driver "other"`:   {own: handlers{policy.GetPluginInfo: reply(&csi.GetPluginInfoResponse{Name: "other"})}},
		"not a CSI driver": {own: handlers{policy.GetPluginInfo: fail(codes.Unimplemented)}},
		`node ID is "n2"`:  {handlers{policy.NodeGetInfo: reply(&csi.NodeGetInfoResponse{NodeId: "n2"})}, true},
		`node ID is ""`:    {handlers{policy.NodeGetInfo: fail(codes.Unimplemented)}, true},
		"topology":         {handlers{policy.NodeGetInfo: reply(zoned)}, true},
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			old, next := r.driver("a", nil), r.driver("b", row.own)
			r.serve(Config{})
			r.awaitState(next, Refused)
			for range 3 { // Each try to admit it gives the reason again.
				r.update(func() { r.findOrFollow(next.id).reason = "" })
				r.eventually("it was refused again", func() bool { return r.statusOf(next.id).Reason != "" })
			}
			r.wantServedBy("a")
			if got := r.statusOf(next.id).Reason; !strings.Contains(got, reason) || strings.Count(r.out.String(), "instance refused") != 1 {
				t.Errorf("reason %q, log:\n%s", got, r.out.String())
			}
			old.Stop()
			r.awaitState(old, Gone)
			if row.takesOver {
				r.wantServedBy("b")
			} else {
				r.wantBlocked(wire.Route{})
				r.AwaitCurrentGone(r.ctx)
				must(t, r.ctx.Err())
			}
		})
	}
}

func TestANewcomerThatIsNotReadyWaitsOnlyWhileAnotherServes(t *testing.T) {
	r := newRig(t)
	old := r.driver("a", nil)
	r.serve(Config{})
	next := r.driver("b", handlers{policy.Probe: say(notReady)})
	r.eventually("it was probed twice", func() bool { return next.count(policy.Probe) >= 2 })
	r.wantServedBy("a")
	old.Stop()
	r.wantServedBy("b")
}

func TestReconfigureKeepsConnectionsAndCalls(t *testing.T) {
	r := newRig(t)
	finish := make(chan struct{})
	b, a := r.driver("b", nil), r.driver("a", handlers{policy.NodePublishVolume: after(finish, say("a"))})
	r.start(Config{Name: "typo", Addresses: []string{a.path}})
	r.awaitState(a, Refused)
	r.Reconfigure(Config{Name: "test.csi", Addresses: []string{a.path}})
	done := r.begin(r.ctx, r.reservation(volume("v"), a), a, policy.NodePublishVolume)

	r.Reconfigure(Config{Name: "typo", Addresses: []string{b.path}})
	r.wantServedBy("b")
	r.reservation(volume("v"), a).Release()
	close(finish)
	wantBody(t, <-done, "a")
	if n := a.count(policy.GetPluginInfo); n != 1 {
		t.Errorf("connected %d times", n)
	}
}

func TestAwaitCurrentGoneIgnoresLaterInstances(t *testing.T) {
	r := newRig(t)
	old := r.driver("a", nil)
	r.serve(Config{})
	w := r.startWaiter(r.AwaitCurrentGone)
	r.awaitState(r.driver("b", nil), Serving)
	r.wantWaiting(w)
	old.Stop()
	<-w.returned
	must(t, r.ctx.Err())
}
