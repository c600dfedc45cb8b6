package instance

import (
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/plugins/policy"
)

// dieIn starts an instance that stops once it has got a call of the method.
func (r *rig) dieIn(label, name string) {
	r.t.Helper()
	d := r.driver(label, handlers{name: hang})
	r.eventually("it is asked", func() bool { return d.count(name) > 0 })
	d.Stop()
	r.awaitState(d, Gone)
}

func TestACallOfTheBrokersOwnCrashesADriverOnlyOnce(t *testing.T) {
	for _, name := range []string{policy.ControllerGetCapabilities, policy.GroupControllerGetCapabilities, policy.NodeGetCapabilities} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			told := make(chan []string, 2)
			config := Config{OnSkippedCalls: func(names []string) { told <- names }}
			r.start(config)
			r.dieIn("a", name)
			if config.SkippedCalls = <-told; !slices.Equal(config.SkippedCalls, []string{name}) {
				t.Fatalf("skipped %v", config.SkippedCalls)
			}
			b := r.driver("b", handlers{name: say("")})
			r.wantServedBy("b")
			r.serve(config)
			if n := b.count(name); n != 0 {
				t.Errorf("the next instance was asked %d times", n)
			}

			wantBody(t, r.forward(name), "")
			if names := <-told; len(names) != 0 {
				t.Errorf("skipped %v after a caller got an answer", names)
			}
			c := r.driver("c", handlers{name: say("")})
			if r.awaitState(c, Serving); c.count(name) != 1 {
				t.Errorf("after that an instance was asked %d times", c.count(name))
			}
		})
	}
}

func TestANodesDriverIsAskedForAControllerOnlyAfterACallerHas(t *testing.T) {
	for _, name := range []string{policy.ControllerGetCapabilities, policy.GroupControllerGetCapabilities} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.driver("a", handlers{name: say("")})
			if r.serve(Config{ForKubelet: true}); a.count(name) != 0 {
				t.Errorf("%s was sent though no caller wanted it", name)
			}
			wantBody(t, r.forward(name), "")
			b := r.driver("b", handlers{name: say("")})
			if r.awaitState(b, Serving); b.count(name) != 1 {
				t.Errorf("after a caller's %s, the next instance was asked %d times", name, b.count(name))
			}
		})
	}
}

func TestACallThatWasAnsweredBeforeIsNotBlamedForACrash(t *testing.T) {
	r := newRig(t)
	r.driver("a", nil)
	r.serve(Config{})
	r.dieIn("b", policy.NodeGetCapabilities)
	r.awaitState(r.driver("c", handlers{policy.NodeGetCapabilities: nodeCapabilities(csi.NodeServiceCapability_RPC_EXPAND_VOLUME)}), Serving)
	if got := r.Driver().GetNodeCapabilities(); !slices.Equal(got, []string{"EXPAND_VOLUME"}) {
		t.Errorf("capabilities: %v", got)
	}
}

func TestASkippedNodeServiceGetsNoCallAndNoInventedAnswer(t *testing.T) {
	r := newRig(t)
	a := r.driver("a", nil)
	r.serve(Config{SkippedCalls: []string{policy.NodeGetCapabilities}})
	b := r.driver("b", nil)
	if r.awaitState(b, Serving); a.count(policy.NodeGetInfo)+b.count(policy.NodeGetInfo) != 0 {
		t.Error("NodeGetInfo was sent")
	}
	a.Stop()
	b.Stop()
	r.eventually("disconnected", func() bool { return !r.Connected() })
	wantEnd(t, r.forward(policy.NodeGetCapabilities), unsent, codes.Unavailable, "not known")
}
