//go:build long

package proof

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

const (
	upgrades = 100
	// inFlight is more calls than a load can have open, so one of that many began after the count did.
	inFlight = 2*workers + 1
)

// release is a version of the driver. Its calls take long enough for an upgrade to meet some.
func release(number int, flags ...string) harness.DriverSpec {
	return harness.DriverSpec{Instance: fmt.Sprint("r", number), Flags: append(flags, "--cue", "{fault: slow, for: 5ms}")}
}

// startFirst starts the next instance on a socket of its own, and retires the old one once the new one serves.
func (n *node) startFirst(next harness.DriverSpec, retire func(*harness.Driver)) {
	n.t.Helper()
	old, serving := n.driver, n.nextServing("")
	n.startDriver(next)
	n.nextServing(serving)
	retire(old)
}

// stopFirst retires the instance, and starts the next at the same path.
func (n *node) stopFirst(next harness.DriverSpec, retire func(*harness.Driver)) {
	n.t.Helper()
	retire(n.driver)
	next.Socket = n.driver.Socket
	n.startDriver(next)
}

func (n *node) stop(d *harness.Driver) { n.must(d.Stop(n.ctx)) }

// The broker runs no policy here, so no retry can hide a failure.
func TestGracefulUpgradesFailNoCall(t *testing.T) {
	t.Parallel()
	for name, upgrade := range map[string]func(*node, harness.DriverSpec, func(*harness.Driver)){
		"start first": (*node).startFirst, "stop first": (*node).stopFirst,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			n.startDriver(release(0))
			n.startBroker(harness.BrokerSpec{Settings: []string{"waitForDriver: 5m"}})
			n.connect()
			l := n.startLoad(traffic{})
			for i := range upgrades {
				l.advance(inFlight)
				upgrade(n, release(i+1), n.stop)
			}
			l.advance(inFlight)
			n.expectNone(l.finish(nil, oneInstanceAtATime))
			for _, e := range n.history.failures() {
				t.Errorf("a call failed: %s", show(e.Call))
			}
			if dials := n.dials.Load(); dials != 1 {
				t.Errorf("the sidecars connected %d times", dials)
			}
			served := map[string]bool{}
			for _, c := range n.received() {
				served[c.Instance] = true
			}
			if len(served) != upgrades+1 {
				t.Errorf("%d of %d instances got work", len(served), upgrades+1)
			}
			var total tally
			total.add(l)
			t.Logf("%d upgrades: %s", upgrades, &total)
		})
	}
}

func TestWithoutTheBrokerAnUpgradeFailsCalls(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(release(0))
	n.connect()
	l := n.startLoad(traffic{})
	l.advance(inFlight)
	n.stopFirst(release(1), func(old *harness.Driver) {
		n.stop(old)
		n.wait("a call to fail", func() bool { return len(n.history.failures()) > 0 })
	})
	n.wait("the sidecars to connect again", func() bool { return n.dials.Load() > 1 })
	l.finish(nil)
}

// halfMount makes the instance stop between a mount and the rest of its work, and waits for a call to get there.
func (n *node) halfMount(instance, method string) {
	n.t.Helper()
	n.cue(cue.Cue{Fault: cue.TrustMount}, cue.Cue{Fault: cue.FailAfterMount, Method: method, For: testLimit})
	n.wait("a call to hang after its mount", func() bool {
		time.Sleep(200 * time.Millisecond) // reading the log is costly
		return slices.ContainsFunc(n.received().To(method), func(c calllog.Call) bool {
			return c.Instance == instance && c.Running() && hasVolume(c.Path)
		})
	})
}

func TestUpgradesByKillLoseNothing(t *testing.T) {
	t.Parallel()
	const nodes = 10 // each kill blocks its volumes for the grace
	var total tally
	var cutOff atomic.Int64
	sideBySide(t, nodes, func(t *testing.T) {
		n := newNode(t)
		// A driver that trusts a mount gives a false OK for any leftover that the broker does not undo.
		trusting := []string{"--cue", "{fault: trustMount}"}
		n.startDriver(release(0, trusting...))
		n.startBroker(harness.BrokerSpec{Policies: []string{"retry", "rollback"}, Settings: []string{"waitForDriver: 5m"}})
		n.connect()
		l := n.startLoad(traffic{rest: 500 * time.Millisecond})
		killed := map[string]time.Time{}
		for i := range upgrades / nodes {
			instance := release(i).Instance
			n.halfMount(instance, []string{stage, publish}[i/2%2])
			upgrade := []func(harness.DriverSpec, func(*harness.Driver)){n.startFirst, n.stopFirst}[i%2]
			upgrade(release(i+1, trusting...), func(old *harness.Driver) {
				killed[instance] = time.Now()
				old.Kill()
			})
		}
		n.expectNone(l.finish(killed, oneInstanceAtATime))
		if dials := n.dials.Load(); dials != 1 {
			t.Errorf("the sidecars connected %d times", dials)
		}
		total.add(l)
		cutOff.Add(int64(len(n.received().Where(calllog.Call.Running))))
	})
	if cutOff.Load() < upgrades/2 || total.undone.Load() == 0 {
		t.Error("too few kills met a running call to show anything")
	}
	t.Logf("%d kills cut %d calls off: %s", upgrades, cutOff.Load(), &total)
}

func TestHandover(t *testing.T) {
	t.Parallel()
	for handover, keeper := range map[string]string{"sticky": "r0", "newest": "r1"} {
		t.Run(handover, func(t *testing.T) {
			n := newNode(t)
			spec := harness.BrokerSpec{Settings: []string{"handover: " + handover}}
			n.startDriver(release(0))
			n.startBroker(spec)
			n.connect()
			goesTo := func(instance, what string, call func() error) {
				t.Helper()
				before := len(n.received())
				n.must(call())
				calls := n.received()[before:]
				if len(calls) == 0 || slices.ContainsFunc(calls, func(c calllog.Call) bool { return c.Instance != instance }) {
					t.Errorf("%s should go to %s, and the driver got %v", what, instance, calls)
				}
			}
			mount := func(pod caller.Pod) func() error { return func() error { return n.kubelet.Mount(n.ctx, pod) } }
			end := func(pod caller.Pod) func() error { return func() error { return n.kubelet.Delete(n.ctx, pod) } }
			first, lasting := caller.Pod{Name: "first", Volume: n.volume("shared", caller.Volume{})}, inlinePod("lasting")
			second := caller.Pod{Name: "second", Volume: first.Volume}
			n.must(mount(first)())
			n.must(mount(lasting)())

			n.startFirst(release(1), func(old *harness.Driver) {
				goesTo("r1", "a new volume", mount(inlinePod("new")))
				goesTo(keeper, "a refresh", mount(first))
				goesTo(keeper, "a second pod of a staged volume", mount(second))
				n.broker.Kill()
				n.startBroker(spec)
				goesTo(keeper, "a refresh after the broker's restart", mount(lasting))
				goesTo(keeper, "an unpublish", end(first))
				goesTo(keeper, "the last unpublish and the unstage", end(second))
				goesTo("r1", "the volume's next stage", mount(first))
				n.stop(old)
			})
			goesTo("r1", "an unpublish once the old instance has gone", end(lasting))
		})
	}
}
