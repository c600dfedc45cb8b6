package simulation

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/broker/internal/watch"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// watchedNode is a node with running pods, and a broker that watches their mounts.
type watchedNode struct {
	tasks sync.WaitGroup
	// ending is closed when pods that are still stopping should be left as they are.
	ending   context.Context //nolint:containedctx // it stands for the life of the node
	bypassed atomic.Bool
	disk     *podDisk
	// calls is held by each of kubelet's passes, so that the broker restarts between them.
	calls      chan struct{}
	core       *operation.Core
	watcher    *watch.Watcher
	stopBroker func()

	habits fuseHabits

	mu      sync.Mutex
	config  watchConfig
	pods    []*runningPod
	volumes []*fuseVolume
	daemons []*fuseDaemon
	// instance counts the driver's restarts. While sealed is set, its publishes fail.
	instance                                         int
	away, unregistered, sealed, budget, losesAnswers bool

	evictionTruth
	ledger
}

// These histories last up to an hour each, so there are a tenth as many as of the others.
func TestEvictionHistoriesKeepTheGuarantees(t *testing.T) {
	checks := flag.Lookup("rapid.checks").Value
	all := checks.String()
	n, _ := strconv.Atoi(all)
	if *onlyRule == "" {
		_ = checks.Set(strconv.Itoa(max(n/10, 1)))
	}
	defer checks.Set(all) //nolint:errcheck // it had this value
	checkLedgers(t, evictionEvents(), 200, func(rt *rapid.T) *ledger {
		return &runNode(t, drawQuietly(rt, drawFuseHabits), drawQuietly(rt, drawNodeSteps)).ledger
	})
}

func runNode(t *testing.T, habits fuseHabits, steps []nodeStep) (w *watchedNode) {
	synctest.Test(t, func(*testing.T) {
		ending, end := context.WithCancel(context.Background())
		w = &watchedNode{
			ledger: newLedger(), ending: ending, disk: &podDisk{records: map[journal.Key]journal.Change{}}, calls: make(chan struct{}, 1),
			habits: habits, evictionTruth: evictionTruth{firstAsked: map[string]time.Time{}, evicted: map[string]bool{}},
		}
		for i := range watchedVolumes {
			w.volumes = append(w.volumes, newFuseVolume(i))
		}
		w.record("%+v", habits)
		w.startBroker()
		for _, s := range steps {
			time.Sleep(s.after + 13*time.Microsecond) // so that a step never ties with a timer
			w.play(s)
			synctest.Wait()
		}
		// Now and then the node is left alone for long enough to evict a fourth generation.
		if time.Sleep(2 * time.Minute); len(steps)%4 == 0 {
			time.Sleep(43 * time.Minute)
			w.checkNobodyIsForgotten()
		}
		end()
		w.calls <- struct{}{}
		w.stopBroker()
		w.tasks.Wait()
	})
	return w
}

func (w *watchedNode) play(s nodeStep) {
	if s.action == restartWatcher {
		w.calls <- struct{}{}
		defer func() { <-w.calls }()
		w.stopBroker()
		defer w.startBroker()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record("%s", s)
	defer w.noteStep(s, w.away || w.unregistered)
	switch s.action {
	case runPod:
		w.startPod(s.pod)
	case deletePod:
		w.stop(w.pods[s.index%len(w.pods)])
	case vanishMount:
		if p := w.pods[s.index%len(w.pods)]; p.mounted {
			p.mounted, p.lost = false, time.Now()
		}
	case changeVolume:
		w.volumes[s.index].relapses = s.on && s.condition == policy.Condition_DEAD
		for _, d := range w.daemons {
			if d.volume == w.volumes[s.index] && !d.apart {
				d.become(s.condition)
			}
		}
	case crashDriver:
		w.restartDriver(s.on)
	case switchRegistrar:
		w.unregistered = s.on
	case switchSeal:
		w.sealed = s.on
	case configureWatch:
		w.config = s.config
		w.load()
	case switchBypass:
		w.bypassed.Store(s.on)
		w.core.Reconsider()
		w.watcher.Reconsider()
	case switchDriver:
		w.away = s.on
	case switchBudget:
		w.budget = s.on
	case switchLoss:
		w.losesAnswers = s.on
	case restartWatcher:
		w.lastEviction = time.Time{} // the rate is kept in memory
	}
}

func (w *watchedNode) startBroker() {
	records := journal.New(w.disk, w.disk.stored(), "boot", slog.New(slog.DiscardHandler))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.core = operation.New(operation.Config{Instances: nodeDriver{watchedNode: w}, Book: records.Book(driverName), Mounts: nodeMounts{w}, Observer: silent{}})
	w.watcher = watch.New(watch.Config{Core: w.core, Kubelet: nodeMounts{w}, Observer: silent{}, Cluster: apiServer{w}, Notes: w.core.Notes, NodeName: thisNode})
	w.load()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { w.watcher.Run(ctx) })
	w.stopBroker = func() {
		cancel()
		running.Wait()
		w.core.Drain(ctx)
		_ = records.Close() // this disk never fails
	}
}

// load needs mu.
func (w *watchedNode) load() {
	var module plugins.Module = evictsAll{w.config.after}
	if !w.config.hostile {
		settings := &policy.Config{SeesMounts: true, SettingsJson: fmt.Sprintf(`{"evict":true,"after":%q}`, w.config.after)}
		module, _ = plugins.OpenBuiltin(policies.New("health"), plugins.Options{Config: settings}) // only a panic fails it
	}
	p := chain.Policy{Name: "watcher", Module: overheard{module, w}, Observe: w.config.observe}
	if w.config.granted {
		p.Grants = []policy.Grant{policy.Grant_EVICT}
	}
	w.core.Use(operation.Setup{SeesMounts: true, Chain: chain.New([]chain.Policy{p}, func(string, string) bool { return w.bypassed.Load() })})
	w.watcher.Reconsider()
}
