//go:build guest

package guest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// What G13 lets the broker cost a pod.
const (
	lateCalls = 3
	lateTime  = time.Minute
)

// storyLimit ends the waits of a story that has gone wrong.
const storyLimit = 8 * time.Minute

// subject is the fault driver under a real one's name.
type subject struct {
	driver string
	// profile is the one that the broker must choose for that name.
	profile string
	// habits are separated by commas, and flags are further ones of the driver.
	habits string
	flags  []string
	// contained runs the broker in a container like the one that inject gives it.
	contained bool
}

// node is one side of a play. Its processes see no mount of another node.
type node struct {
	*harness.Rig
	t   *testing.T
	ctx context.Context //nolint:containedctx // a node lives for one test
	// name and address, which is on the loopback, are no other node's. Mounts by different addresses share no connection.
	name, address string
	driver        *harness.Driver
	broker        *harness.Broker // nil on the side without one
	spec          harness.BrokerSpec
	kubelet       *caller.Kubelet

	other   *node
	meeting chan struct{}
	ended   chan struct{}

	mu    sync.Mutex
	steps []step
}

// step is something that both sides do, and how it went on one.
type step struct {
	name string
	err  error
	// failed counts the calls that got an error.
	failed int
	// took may be longer by slack with the broker.
	took, slack time.Duration
}

func (s step) String() string {
	return fmt.Sprintf("%s, %d failed calls, error %v", s.took.Round(time.Millisecond), s.failed, s.err)
}

var nodes atomic.Int32

// play tells the story on two nodes at once, without the broker and with profile: auto.
// It fails the test if a step goes worse with the broker than G13 allows.
func play(t *testing.T, s subject, story func(n *node)) {
	t.Helper()
	meeting := make(chan struct{})
	direct, brokered := &node{meeting: meeting, ended: make(chan struct{})}, &node{meeting: meeting, ended: make(chan struct{})}
	direct.other, brokered.other = brokered, direct
	var sides sync.WaitGroup
	for name, n := range map[string]*node{"direct": direct, "broker": brokered} {
		sides.Go(func() {
			defer close(n.ended)
			t.Run(name, func(t *testing.T) {
				n.boot(t, s, n == brokered)
				n.together(func() {})
				story(n)
			})
		})
	}
	sides.Wait()
	for _, harm := range harms(direct.steps, brokered.steps) {
		t.Error(harm)
	}
	if t.Failed() && brokered.Rig != nil {
		t.Logf("the kernel's log ends with:\n%s", sh(t, "dmesg | tail -40"))
	}
}

// harms compares steps by their names. One that the broker's side never reached is a harm too.
func harms(direct, brokered []step) (found []string) {
	got := map[string][]step{}
	for _, s := range brokered {
		got[s.name] = append(got[s.name], s)
	}
	for _, goal := range direct {
		s := step{err: context.Canceled}
		if same := got[goal.name]; len(same) > 0 {
			s, got[goal.name] = same[0], same[1:]
		}
		if goal.err == nil && (s.err != nil || s.failed > goal.failed+lateCalls || s.took > goal.took+goal.slack) {
			found = append(found, fmt.Sprintf("%s: without the broker: %s; with it: %s", goal.name, goal, s))
		}
	}
	return found
}

func (n *node) boot(t *testing.T, s subject, withBroker bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), storyLimit)
	t.Cleanup(cancel)
	number := nodes.Add(1)
	n.t, n.ctx, n.Rig, n.name, n.address = t, ctx, suite.LoneRig(t), fmt.Sprint("node", number), fmt.Sprint("127.0.0.", 10+number)
	var err error
	flags := append([]string{"--name", s.driver, "--habits", s.habits}, s.flags...)
	n.driver, err = n.StartDriver(ctx, harness.DriverSpec{Propagation: harness.Bidirectional, Flags: flags})
	must(t, err)
	socket := n.driver.Socket
	if withBroker {
		n.spec = harness.BrokerSpec{
			Instances: []string{socket}, Policies: []string{"{profile: auto}"}, Propagation: harness.HostToContainer, Flags: []string{"-v=2"},
		}
		if s.contained {
			n.spec.Wrapper = suite.Sidecar(t, n.Rig, false)
		}
		n.startBroker()
		if log := n.broker.Output(); !strings.Contains(log, " profile="+s.profile+" ") {
			t.Fatalf("the broker did not choose the profile %q", s.profile)
		}
		socket = n.broker.Socket
	}
	n.kubelet = caller.NewKubelet(socket, n.Path("kubelet"))
	n.kubelet.Driver = s.driver
}

func (n *node) startBroker() {
	n.t.Helper()
	var err error
	n.broker, err = n.StartBroker(n.ctx, n.spec)
	must(n.t, err)
	must(n.t, n.broker.WaitUntil(n.ctx, "the profile", func() bool { return strings.Contains(n.broker.Output(), "profile in force") }))
	if n.spec.Wrapper != nil && !strings.Contains(n.broker.Output(), "msg=confinement broker=true") {
		n.t.Fatal("the broker is not confined")
	}
}

// restartBroker kills the broker, if there is one. The next has a log of its own.
func (n *node) restartBroker() {
	n.t.Helper()
	if n.broker != nil {
		n.broker.Kill()
		n.startBroker()
	}
}

// together waits until both sides have come here, and then has one of them do something to what they share.
// Only the story's own goroutine may call it.
func (n *node) together(do func()) {
	n.t.Helper()
	meet := func() (leads bool) {
		select {
		case n.meeting <- struct{}{}:
			leads = true
		case <-n.meeting:
		case <-n.other.ended:
			n.t.Fatal("the other side has ended, or -test.run has left it out")
		}
		return leads
	}
	if meet() {
		do()
	}
	meet()
}

// volume makes a volume known to the driver.
func (n *node) volume(id string, v caller.Volume) caller.Volume {
	n.t.Helper()
	v.ID = id
	must(n.t, n.Backend.Update(func(state *backend.State) error {
		state.Volumes[id] = &backend.Volume{CapacityBytes: v.Size, Context: v.Context, Attachments: map[string]backend.Attachment{}}
		return nil
	}))
	return v
}

// timed is a step of an application's, which the broker may make longer by no more than slack.
func (n *node) timed(name string, slack time.Duration, do func() error) error {
	began := time.Now()
	err := do()
	return n.record(step{name: name, err: err, took: time.Since(began), slack: slack})
}

func (n *node) record(s step) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.steps = append(n.steps, s)
	n.t.Logf("%s %s: %s", time.Now().Format(time.TimeOnly), s.name, s)
	return s.err
}

func TestAStepThatGoesWorseIsAHarm(t *testing.T) {
	goal := step{name: "starts", failed: 1, took: time.Second, slack: lateTime}
	for _, test := range []struct {
		got   step
		harms int
	}{
		{step{name: "starts", failed: 4, took: 61 * time.Second}, 0},
		{step{name: "starts", failed: 5}, 1},
		{step{name: "starts", took: 62 * time.Second}, 1},
		{step{name: "starts", err: context.DeadlineExceeded}, 1},
		{step{name: "ends"}, 1},
	} {
		if found := harms([]step{goal}, []step{test.got}); len(found) != test.harms {
			t.Errorf("%s with %s: found %q", test.got.name, test.got, found)
		}
	}
}
