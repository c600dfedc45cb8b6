//go:build long

package differential

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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
}

func (m model) spec() harness.DriverSpec {
	flags := []string{"--name", cmp.Or(m.name, driver.Name), "--habits", m.habits.String()}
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
}

// startNode gives the node a tmpfs at dir, so that close can take all its mounts out of the table.
func startNode(ctx context.Context, programs harness.Programs, dir string, m model, c *config) (n *node, err error) {
	n = &node{model: m, config: c}
	var disk unix.Stat_t
	if err := errors.Join(mounts.Mount("node", dir, "tmpfs"), unix.Stat(dir, &disk)); err != nil {
		return nil, err
	}
	n.device = disk.Dev
	if n.rig, err = harness.New(programs, dir); err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(n.rig.Backend.Content(), []byte(content), 0o600), n.startDriver(ctx), n.startBroker(ctx)); err != nil {
		return nil, errors.Join(err, n.close())
	}
	if n.conn, err = caller.Dial(n.controllerSocket()); err != nil {
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

func (n *node) close() error {
	if n.conn != nil {
		n.conn.Close()
	}
	n.rig.Close()
	return unix.Unmount(n.rig.Path(), unix.MNT_DETACH)
}

func (n *node) startDriver(ctx context.Context) (err error) {
	n.driver, err = n.rig.StartDriver(ctx, n.spec())
	return err
}

func (n *node) startBroker(ctx context.Context) (err error) {
	if n.config == nil {
		return nil
	}
	spec := n.config.BrokerSpec
	spec.Instances, spec.Propagation = []string{n.driver.Socket}, harness.HostToContainer
	n.broker, err = n.rig.StartBroker(ctx, spec)
	return err
}

func (n *node) restartDriver(ctx context.Context) error {
	n.driver.Kill()
	return n.startDriver(ctx)
}

// replacePod replaces the driver's pod, in which the broker is a sidecar.
func (n *node) replacePod(ctx context.Context) error {
	if n.broker != nil {
		if err := n.broker.Stop(ctx); err != nil {
			return err
		}
	}
	return errors.Join(n.restartDriver(ctx), n.startBroker(ctx))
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
func (n *node) play(ctx context.Context, goal outcomes, excuse func(error) bool) (outcomes, error) {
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
	all := outcomes{}
	for i, l := range lives {
		if l.fault.wholeNode {
			errs[i] = l.play(ctx)
		}
		if all[l.name()] = l.outcome; errs[i] != nil {
			errs[i] = fmt.Errorf("%s: %w", l.name(), errs[i])
		}
	}
	return all, errors.Join(append(errs, n.checkFaultsStruck(lives))...)
}

func (n *node) lives() (lives []*life) {
	for _, f := range faults(n.ownErrors) {
		for _, u := range usesOf(n.habits) {
			if f.applies(n.habits, u) {
				lives = append(lives, &life{node: n, use: u, fault: f, claim: fmt.Sprint("claim-", len(lives)), outcome: outcome{}})
			}
		}
	}
	return lives
}

// checkFaultsStruck keeps a life from passing because its fault never happened.
// A broker may rightly keep a call from the driver, so only the side without one is held to it.
func (n *node) checkFaultsStruck(lives []*life) error {
	calls, err := n.rig.Calls()
	if err != nil || n.config != nil {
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
