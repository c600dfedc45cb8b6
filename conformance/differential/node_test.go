//go:build long

package differential

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// model is the fault driver, set up to stand for a real one.
type model struct {
	name        string
	habits      habit.Set
	habitErrors map[habit.Habit]string
	// ownErrors are those that the real driver is known to give. Each is played as a fault.
	ownErrors []cue.Cue
	// drawn, if set, are played in place of the stories that every driver gets.
	drawn []story
}

func (m model) driverName() string { return cmp.Or(m.name, driver.Name) }

func (m model) stories() []story {
	if m.drawn != nil {
		return m.drawn
	}
	var stories []story
	uses := usesOf(m.habits)
	for _, f := range faults(m.ownErrors) {
		for _, u := range uses {
			if f.canMeet(m.habits, u) && (u == uses[0] || slices.Contains(f.alsoOn, u)) {
				stories = append(stories, story{use: u, fault: f, patience: 2})
			}
		}
	}
	return stories
}

// key is the same for two models that act alike with no broker.
func (m model) key() string {
	key := fmt.Sprint(m.habits, m.habitErrors, m.ownErrors)
	for _, s := range m.drawn {
		key += s.name()
	}
	return key
}

func (m model) spec() harness.DriverSpec {
	flags := []string{"--name", m.driverName(), "--habits", m.habits.String()}
	for h, text := range m.habitErrors {
		flags = append(flags, "--habit-error", string(h)+"="+text)
	}
	return harness.DriverSpec{Propagation: harness.Bidirectional, Flags: flags}
}

// config is a broker's config, but for its addresses.
type config struct {
	harness.BrokerSpec
	// controllerOnly leaves kubelet on the driver's own socket.
	controllerOnly bool
}

// node is one driver, with or without a broker. Lives share it, each on a volume of its own.
type node struct {
	model
	config *config // nil without a broker
	rig    *harness.Rig
	driver *harness.Driver
	broker *harness.Broker
	conn   *grpc.ClientConn // of the sidecars
	device uint64           // of its own disk
	// restarting is held while the driver is down.
	restarting sync.Mutex
}

// startNode gives the node a tmpfs at dir, so that close can take all its mounts out of the table.
func startNode(ctx context.Context, programs harness.Programs, dir string, m model, c *config) (n *node, err error) {
	n = &node{model: m, config: c}
	var disk unix.Stat_t
	if err := errors.Join(mounts.Mount("node", dir, "tmpfs"), unix.Stat(dir, &disk)); err != nil {
		return nil, err
	}
	n.device = disk.Dev
	if n.rig, err = harness.New(programs.Alone(dir), dir); err != nil {
		return nil, err
	}
	if err := n.start(ctx); err != nil {
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

func (n *node) start(ctx context.Context) (err error) {
	if err := errors.Join(os.WriteFile(n.rig.Backend.Content(), []byte(content), 0o600), n.startDriver(ctx)); err != nil {
		return err
	}
	if err := n.startBroker(ctx); err != nil {
		return err
	}
	n.conn, err = caller.Dial(n.controllerSocket())
	return err
}

func (n *node) close() error {
	if n.conn != nil {
		n.conn.Close()
	}
	n.rig.Close()
	return unix.Unmount(n.rig.Path(), unix.MNT_DETACH)
}

// startDriver keeps the last driver if it fails, since the lives that are under way go on using it.
func (n *node) startDriver(ctx context.Context) error {
	started, err := n.rig.StartDriver(ctx, n.spec())
	if err == nil {
		n.driver = started
	}
	return err
}

func (n *node) startBroker(ctx context.Context) error {
	if n.config == nil {
		return nil
	}
	spec := n.config.BrokerSpec
	spec.Instances, spec.Propagation = []string{n.driver.Socket}, harness.HostToContainer
	started, err := n.rig.StartBroker(ctx, spec)
	if err == nil {
		n.broker = started
	}
	return err
}

func (n *node) restartDriver(ctx context.Context) error {
	n.restarting.Lock()
	defer n.restarting.Unlock()
	n.driver.Kill()
	return n.startDriver(ctx)
}

// awaitDriver keeps a slow restart from using up a caller's tries.
func (n *node) awaitDriver() {
	n.restarting.Lock()
	defer n.restarting.Unlock()
}

// replacePod replaces the driver's pod, in which the broker is a sidecar.
func (n *node) replacePod(ctx context.Context) error {
	if n.broker != nil {
		if err := n.broker.Stop(ctx); err != nil {
			return err
		}
	}
	if err := n.restartDriver(ctx); err != nil {
		return err
	}
	return n.startBroker(ctx)
}

func (n *node) controllerSocket() string {
	if n.config == nil {
		return n.driver.Socket
	}
	return n.broker.Socket
}

func (n *node) kubeletSocket() string {
	if n.config == nil || n.config.controllerOnly {
		return n.driver.Socket
	}
	return n.broker.Socket
}

// outcomes is how each life went, by its name.
type outcomes map[string]outcome

// play runs every life that the driver can have: all together, and then one by one those whose fault hits the whole node.
// With a broker, goal is how they went without one.
func (n *node) play(ctx context.Context, goal outcomes, excuse func(error) bool) ([]*life, error) {
	lives := n.lives()
	errs := make([]error, len(lives))
	var together sync.WaitGroup
	for i, l := range lives {
		l.goal, l.excuse = goal[l.name()], excuse
		if !l.fault.wholeNode {
			together.Go(func() { errs[i] = l.play(ctx) })
		}
	}
	together.Wait()
	for i, l := range lives {
		if l.fault.wholeNode {
			errs[i] = l.play(ctx)
		}
		if errs[i] != nil {
			errs[i] = fmt.Errorf("%s: %w", l.name(), errs[i])
		}
	}
	return lives, errors.Join(append(errs, n.checkFaultsStruck(lives))...)
}

func (n *node) lives() (lives []*life) {
	for i, s := range n.stories() {
		lives = append(lives, &life{node: n, story: s, claim: fmt.Sprint("claim-", i), outcome: outcome{}, failed: map[step]int{}})
	}
	return lives
}

// checkFaultsStruck keeps a life from passing because its fault never happened.
// A broker may rightly keep a call from the driver, so only the side without one is held to it. In a mix one fault or habit may hide another.
func (n *node) checkFaultsStruck(lives []*life) error {
	calls, err := n.rig.Calls()
	if err != nil || n.config != nil || n.drawn != nil {
		return err
	}
	for _, l := range lives {
		struck := len(l.fault.cues)+len(l.fault.laterCues) == 0 || l.fault.wholeNode
		for _, call := range calls.ForVolume(l.volume.ID) {
			struck = struck || len(call.Faults) > 0
		}
		if !struck {
			err = errors.Join(err, fmt.Errorf("%s: no call met the fault", l.name()))
		}
	}
	return err
}
