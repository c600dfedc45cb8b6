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
)

// trialLimit is generous: a trial takes about a second on an idle machine.
const trialLimit = 3 * time.Minute

// trial is one play of a script. Its helpers end the script when a step fails, as those of testing.T do.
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

// failure is the panic that ends a script. Play recovers it.
type failure string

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
	defer func() {
		switch reason := recover().(type) {
		case nil:
		case failure:
			outcome = Outcome{Verdict: Failed, Text: string(reason)}
		default:
			panic(reason)
		}
		if outcome.Verdict != side.Expected() {
			outcome.Logs = rig.Logs()
		}
	}()
	t := &trial{ctx: ctx, scenario: s, rig: rig}
	t.start(side)
	defer func() { t.conn.Close() }()
	return s.play(t)
}

func (t *trial) start(side Side) {
	t.driver = t.startDriver(t.scenario.driver)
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
	return checked(t.rig.StartDriver(t.ctx, spec))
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
	t.broker = checked(t.rig.StartBroker(t.ctx, spec))
}

func (t *trial) startSidecars() {
	t.conn = checked(caller.Dial(t.socket()))
	t.provisioner, t.attacher = caller.NewProvisioner(t.conn), checked(caller.NewAttacher(t.ctx, t.conn))
}

// restartBroker restarts the broker, if there is one, with these settings. The sidecars restart with it.
func (t *trial) restartBroker(settings string) { t.whileStopped(settings, func() {}) }

// loseJournal restarts the broker, if there is one, with nothing in its state directory.
func (t *trial) loseJournal() {
	t.whileStopped(t.scenario.Settings, func() { t.must(os.RemoveAll(t.broker.StateDir)) })
}

func (t *trial) whileStopped(settings string, do func()) {
	if t.broker == nil {
		return
	}
	t.must(t.conn.Close())
	t.must(t.broker.Stop(t.ctx))
	do()
	t.startBroker(settings)
	t.startSidecars()
}

func (t *trial) must(err error) { t.expect(err == nil, "%v", err) }

// expect ends the script unless ok. The message says what happened instead.
func (t *trial) expect(ok bool, format string, args ...any) {
	if !ok {
		panic(failure(fmt.Sprintf(format, args...)))
	}
}

func (t *trial) wait(what string, condition func() bool) {
	t.must(harness.Wait(t.ctx, what, func() (bool, error) { return condition(), nil }))
}

// checked is must for a step that has a result.
func checked[T any](result T, err error) T {
	if err != nil {
		panic(failure(err.Error()))
	}
	return result
}
