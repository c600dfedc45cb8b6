package scenario

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/must"
)

// trialLimit is generous: a trial takes about a second on an idle machine.
const trialLimit = 3 * time.Minute

// trial is one play of a script. Its helpers end the script when a step fails.
type trial struct {
	ctx      context.Context //nolint:containedctx // a trial lives for one call of Play
	scenario Scenario
	rig      *harness.Rig
	driver   *harness.Driver
	broker   *harness.Broker // nil on the side without
	conn     *grpc.ClientConn

	kubelet     *caller.Kubelet
	attacher    *caller.Attacher
	provisioner *caller.Provisioner
}

// Play plays one side in dir, which must be a shared mount in a namespace of the process's own.
// The driver, the broker and each pod get a namespace below it. Mounts are left to its end.
func (s Scenario) Play(ctx context.Context, programs harness.Programs, dir string, side Side) (outcome Outcome) {
	for _, need := range s.needs {
		if err := need(); err != nil {
			return Outcome{Verdict: Skipped, Text: err.Error()}
		}
	}
	rig, err := harness.New(programs, dir)
	if err != nil {
		return Outcome{Verdict: Failed, Text: err.Error()}
	}
	defer rig.Close()
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	err = must.Run(func() {
		t := &trial{ctx: ctx, scenario: s, rig: rig}
		t.start(side)
		defer func() { t.conn.Close() }()
		outcome = s.play(t)
	})
	if err != nil {
		outcome = Outcome{Verdict: Failed, Text: err.Error()}
	}
	if outcome.Verdict != side.Expected() {
		outcome.Logs = rig.Logs()
	}
	return outcome
}

func (t *trial) start(side Side) {
	t.driver = t.startDriver(t.scenario.driver)
	t.addNode(nodeB, 0)
	if side == With {
		t.startBroker(t.scenario.Settings)
	}
	t.kubelet = caller.NewKubelet(t.socket(), t.rig.Path("kubelet"))
	t.startSidecars()
}

func (t *trial) socket() string {
	if t.broker != nil {
		return t.broker.Socket
	}
	return t.driver.Socket
}

func (t *trial) startDriver(spec harness.DriverSpec) *harness.Driver {
	spec.Propagation = cmp.Or(spec.Propagation, harness.Bidirectional)
	return must.Get(t.rig.StartDriver(t.ctx, spec))
}

func (t *trial) startBroker(settings string) {
	spec := harness.BrokerSpec{
		Instances:   []string{t.driver.Socket},
		Policies:    []string{fmt.Sprintf("{use: %s, settings: %s}", t.scenario.Policy, cmp.Or(settings, "{}"))},
		Metrics:     t.scenario.metrics,
		Propagation: harness.HostToContainer,
	}
	if t.scenario.Policy == instances {
		spec.Policies = nil
		spec.Settings = []string{fmt.Sprintf("register: {dir: %q, path: %q}", t.registry(), t.rig.Front())}
	}
	t.broker = must.Get(t.rig.StartBroker(t.ctx, spec))
}

func (t *trial) startSidecars() {
	t.conn = must.Get(caller.Dial(t.socket()))
	t.provisioner, t.attacher = caller.NewProvisioner(t.conn), must.Get(caller.NewAttacher(t.ctx, t.conn))
}

// restartBroker restarts the broker, if there is one, with these settings. The sidecars restart with it.
func (t *trial) restartBroker(settings string) { t.whileStopped(settings, func() {}) }

// loseJournal restarts the broker, if there is one, with nothing in its state directory.
func (t *trial) loseJournal() {
	t.whileStopped(t.scenario.Settings, func() { must.Do(os.RemoveAll(t.broker.StateDir)) })
}

func (t *trial) whileStopped(settings string, do func()) {
	if t.broker == nil {
		return
	}
	must.Do(t.conn.Close())
	must.Do(t.broker.Stop(t.ctx))
	do()
	t.startBroker(settings)
	t.startSidecars()
}

func (t *trial) wait(what string, condition func() bool) {
	must.Do(harness.Wait(t.ctx, what, func() (bool, error) { return condition(), nil }))
}
