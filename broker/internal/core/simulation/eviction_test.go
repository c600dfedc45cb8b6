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

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/journal"
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/core/watch"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/wait"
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
	// calls is held by each call, so that the broker restarts between them.
	calls      chan struct{}
	core       *operation.Core
	watcher    *watch.Watcher
	stopBroker func()

	mu                         sync.Mutex
	config                     watchConfig
	pods                       []*runningPod
	conditions                 [watchedVolumes]policy.Condition
	away, budget, losesAnswers bool

	firstDead               [watchedVolumes]time.Time
	lastReady, lastEviction time.Time
	lastEvicted             *runningPod
	firstEviction           map[string]time.Time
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
		return &runNode(t, drawQuietly(rt, drawNodeSteps)).ledger
	})
}

func runNode(t *testing.T, steps []nodeStep) (w *watchedNode) {
	synctest.Test(t, func(*testing.T) {
		ending, end := context.WithCancel(context.Background())
		w = &watchedNode{
			ledger: newLedger(), ending: ending, disk: &podDisk{records: map[journal.Key]journal.Change{}}, calls: make(chan struct{}, 1),
			firstEviction: map[string]time.Time{},
		}
		w.startBroker()
		for _, s := range steps {
			time.Sleep(s.after + 13*time.Microsecond) // so that a step never ties with a timer
			w.play(s)
			synctest.Wait()
		}
		// Now and then the node is left alone for long enough to evict a fourth generation.
		time.Sleep(map[bool]time.Duration{false: 2 * time.Minute, true: 45 * time.Minute}[len(steps)%8 == 0])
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
	switch s.action {
	case runPod:
		p := w.addPod(s.pod)
		w.tasks.Go(func() { w.mount(p) })
	case deletePod:
		w.stop(w.pods[s.index%len(w.pods)])
	case vanishMount:
		p := w.pods[s.index%len(w.pods)]
		p.mounted, p.lost = false, p.lost || p.mounted
	case changeVolume:
		if w.conditions[s.index] = s.condition; s.condition == policy.Condition_DEAD && w.firstDead[s.index].IsZero() {
			w.firstDead[s.index] = time.Now()
		}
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
	w.core = operation.New(operation.Config{Instances: nodeDriver{w}, Book: records.Book(driverName), Mounts: nodeMounts{w}, Observer: silent{}})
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
	if w.config.granted && !w.config.observe {
		p.Grants = []policy.Grant{policy.Grant_EVICT}
	}
	w.core.Use(operation.Setup{SeesMounts: true, Chain: chain.New([]chain.Policy{p}, func(string, string) bool { return w.bypassed.Load() })})
	w.watcher.Reconsider()
}

// addPod needs mu.
func (w *watchedNode) addPod(spec podSpec) *runningPod {
	uid := fmt.Sprint("pod-", len(w.pods))
	p := &runningPod{podSpec: spec, uid: uid, path: "/k/pods/" + uid + "/volumes/kubernetes.io~csi/data/mount", started: time.Now(), mounted: spec.older}
	w.pods = append(w.pods, p)
	return p
}

func (w *watchedNode) mount(p *runningPod) {
	if !p.older {
		w.send(publish, &csi.NodePublishVolumeRequest{VolumeId: fmt.Sprint("vol-", p.volume), TargetPath: p.path, VolumeCapability: &csi.VolumeCapability{}})
	}
}

// stop deletes a pod as kubelet would. The caller holds mu.
func (w *watchedNode) stop(p *runningPod) {
	if p.deleting {
		return
	}
	p.deleting = true
	w.tasks.Go(func() {
		if wait.Sleep(w.ending, p.grace) == nil {
			w.send(unpublish, &csi.NodeUnpublishVolumeRequest{VolumeId: fmt.Sprint("vol-", p.volume), TargetPath: p.path})
			w.mu.Lock()
			defer w.mu.Unlock()
			p.gone = true
		}
	})
}

func (w *watchedNode) send(name string, request proto.Message) {
	select {
	case w.calls <- struct{}{}:
		defer func() { <-w.calls }()
		body, _ := proto.Marshal(request) // a plain message
		w.core.Unary(context.Background(), method.Find(name), body)
	case <-w.ending.Done():
	}
}

func (a apiServer) Pods(ctx context.Context) (map[string]guard.Pod, error) {
	if err := wait.Sleep(ctx, listTime); err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	pods := map[string]guard.Pod{}
	for _, p := range a.pods {
		if !p.gone {
			pods[p.uid] = guard.Pod{
				UID: p.uid, Node: p.node, Phase: p.phase, Deleting: p.deleting, Started: p.started.Truncate(time.Second),
				Controller: p.controller, ControllerUID: p.controller,
			}
		}
	}
	return pods, nil
}

func (apiServer) Uses(context.Context, guard.Pod, string) (bool, error) { return true, nil }
func (apiServer) Registered(context.Context) (bool, error)              { return true, nil }
