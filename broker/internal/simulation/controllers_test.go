package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// controllers is two controller pods in front of one storage backend. Each has
// its own broker, journal and driver, and only the leader's sidecars make calls.
type controllers struct {
	tasks    sync.WaitGroup
	uses     []use
	bypassed atomic.Bool
	pods     [2]*controllerPod
	leader   int

	mu sync.Mutex
	ledger
	calls []*sidecarCall
	// inUse is set from the OK of an attach until a sidecar asks for a detach.
	inUse bool
}

type controllerPod struct {
	core    *operation.Core
	journal *journal.Journal
	disk    *podDisk
	// connection is that of the sidecars, which exit when they lose the lease.
	connection context.Context //nolint:containedctx // it stands for the life of a process
	exit       context.CancelFunc
	// unheard has the creates that reached this pod's driver, and whose end no sidecar has heard.
	unheard map[*method.Method]bool
}

// sidecarCall travels in the context. The lock of controllers guards it.
type sidecarCall struct {
	id       int
	pod      *controllerPod
	method   *method.Method
	outcomes []outcome
	// caller is the context of the sidecar's own call.
	caller   context.Context //nolint:containedctx // it stands for the sidecar's patience
	answered bool
	atDriver bool
	// kept is set for a delete that a policy has ordered against for all its life.
	kept bool
}

func (w *controllers) keeps() bool {
	return slices.ContainsFunc(w.uses, func(u use) bool { return u.keeps })
}

func (c *sidecarCall) waits() bool { return !c.answered && c.caller.Err() == nil }

func TestControllerHistoriesKeepTheGuarantees(t *testing.T) {
	checkLedgers(t, controllerEvents(), 1000, func(rt *rapid.T) *ledger {
		return &runControllers(t, drawQuietly(rt, drawControllerScenario)).ledger
	})
}

func runControllers(t *testing.T, s controllerScenario) (w *controllers) {
	synctest.Test(t, func(*testing.T) {
		w = &controllers{ledger: newLedger(), uses: s.uses}
		for i := range w.pods {
			w.pods[i] = &controllerPod{unheard: map[*method.Method]bool{}}
			w.start(w.pods[i], nil)
		}
		for _, s := range s.steps {
			time.Sleep(s.after + 13*time.Microsecond) // so that a step never ties with a timer
			w.play(s)
			synctest.Wait()
		}
		time.Sleep(2 * time.Minute)
		for _, pod := range w.pods {
			pod.stop()
		}
		w.tasks.Wait()
	})
	return w
}

func (w *controllers) play(s controllerStep) {
	pod := w.pods[w.leader]
	if s.action != sendCall {
		w.note("%s", s.action)
	}
	switch s.action {
	case sendCall:
		w.send(pod, s)
	case changeLeader:
		w.checkHandover(pod, func() {
			pod.exit()
			synctest.Wait()
		})
		pod.connection, pod.exit = context.WithCancel(context.Background())
		w.leader = 1 - w.leader
	case restartReplica:
		stored := pod.disk.stored()
		pod.stop()
		synctest.Wait()
		w.start(pod, stored)
	case reload:
		w.uses = s.uses
		w.eachCall(func(c *sidecarCall) { c.kept = c.kept && w.keeps() })
		w.load(w.pods[0])
		w.load(w.pods[1])
	case bypassAll:
		w.checkBypass(func() {
			w.bypassed.Store(true)
			w.pods[0].core.Reconsider()
			w.pods[1].core.Reconsider()
			time.Sleep(2 * time.Second)
			synctest.Wait()
		})
	case endBypass:
		w.bypassed.Store(false)
	}
}

func (w *controllers) start(pod *controllerPod, stored []journal.Change) {
	pod.disk = &podDisk{records: map[journal.Key]journal.Change{}}
	_ = pod.disk.Commit(stored) // it cannot fail
	pod.journal = journal.New(pod.disk, stored, "boot", slog.New(slog.DiscardHandler))
	pod.core = operation.New(operation.Config{Instances: backend{w}, Book: pod.journal.Book("model"), Observer: silent{}})
	pod.connection, pod.exit = context.WithCancel(context.Background())
	w.load(pod)
}

func (pod *controllerPod) stop() {
	pod.exit()
	pod.core.Drain(pod.connection)
	_ = pod.journal.Close() // its disk cannot fail
}

func (w *controllers) load(pod *controllerPod) {
	var loaded []chain.Policy
	for i, u := range w.uses {
		p := chain.Policy{Name: fmt.Sprintf("policy-%d", i), SkipOnError: u.skip, Grants: u.grants, Module: &hostile{script: u.hostile}}
		if u.keeps {
			p.Own, p.Match.Methods = true, []string{policy.DeleteVolume, policy.DeleteSnapshot, policy.DeleteVolumeGroupSnapshot}
			p.OutlastsBypass = func(*method.Method, string) bool { return true }
		}
		if u.builtin != "" {
			module, err := plugins.OpenBuiltin(policies.New(u.builtin), plugins.Options{Config: &policy.Config{SettingsJson: u.settings, Methods: method.Names()}})
			if err != nil {
				panic(err)
			}
			p.Module = module
		}
		loaded = append(loaded, p)
	}
	pod.core.Use(operation.Setup{Chain: chain.New(loaded, func(string, string) bool { return w.bypassed.Load() })})
}

// send makes a call, unless the sidecars still wait for one about the same thing.
func (w *controllers) send(pod *controllerPod, s controllerStep) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.ContainsFunc(w.calls, func(c *sidecarCall) bool { return c.waits() && (c.method == s.method || c.method.Opposite == s.method) }) {
		return
	}
	c := &sidecarCall{id: len(w.calls), pod: pod, method: s.method, outcomes: s.outcomes, kept: s.method.Delete && w.keeps()}
	w.reach(keptUnderBypass, c.kept && w.bypassed.Load())
	ctx, cancel := context.WithTimeout(pod.connection, 15*time.Second)
	c.caller, w.calls, w.inUse = ctx, append(w.calls, c), w.inUse && s.method.Name != detach
	w.record("call %d: %s to pod %d", c.id, c.method.Name, w.leader)
	core, ctx := pod.core, wire.WithConnection(context.WithValue(ctx, callKey{}, c), pod.connection)
	w.tasks.Go(func() {
		defer cancel()
		result := core.Unary(ctx, c.method, filled(c.method.NewRequest()))
		w.mu.Lock()
		defer w.mu.Unlock()
		w.record("call %d: ends %s %q (heard=%t)", c.id, result.Status.Code(), result.Status.Message(), c.waits())
		if c.waits() {
			w.checkHeard(c, result)
		}
		c.answered = true
	})
}

func (w *controllers) note(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(format, args...)
}

// podDisk is a journal.Store that never fails.
type podDisk struct {
	journal.Discard
	mu      sync.Mutex
	records map[journal.Key]journal.Change
}

func (d *podDisk) Commit(changes []journal.Change) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range changes {
		if d.records[c.Record.Key] = c; c.Deleted {
			delete(d.records, c.Record.Key)
		}
	}
	return nil
}

func (d *podDisk) stored() []journal.Change {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.records))
}
