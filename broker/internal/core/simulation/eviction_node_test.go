package simulation

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/mounts"
	"github.com/csiward/csiward/broker/internal/core/watch"
	csicall "github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// The model's driver, mount table and API server. The lock of watchedNode guards them all.

// runningPod has one volume.
type runningPod struct {
	podSpec
	uid, path string
	started   time.Time
	// replaces is the evicted pod that it stands in for.
	replaces *runningPod
	// lost is set if its mount has gone with no teardown.
	mounted, lost, deleting, gone bool
	probes                        []context.Context
}

func (w *watchedNode) podAt(path string) *runningPod {
	return w.pods[slices.IndexFunc(w.pods, func(p *runningPod) bool { return p.path == path })]
}

type nodeDriver struct{ *watchedNode }

func (nodeDriver) Driver() *policy.Driver                                    { return &policy.Driver{Name: driverName} }
func (nodeDriver) Gone(instanceID) bool                                      { return false }
func (nodeDriver) Settle(context.Context, instanceID)                        {}
func (d nodeDriver) Acquire(context.Context, wire.Route) (wire.Lease, error) { return d, nil }
func (nodeDriver) Instance() instanceID                                      { return "only" }
func (nodeDriver) Release()                                                  {}

func (d nodeDriver) Forward(context.Context, *method.Method, []byte, wire.Forwarding) wire.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.away {
		return wire.Result{Body: []byte{0x0a, 0}} // ready is false
	}
	d.lastReady = time.Now()
	return wire.Result{}
}

// Call takes its time after an unmount, so that the watch can meet the empty target.
func (d nodeDriver) Call(_ context.Context, m *method.Method, body []byte) wire.Result {
	d.mu.Lock()
	p := d.podAt(csicall.Decode(m, body).Request.TargetPath)
	if p.mounted = m.SetsUp(); slices.ContainsFunc(p.probes, func(ctx context.Context) bool { return ctx.Err() == nil }) {
		d.violate(watchRule, "%s arrives while a probe keeps the mount of %s busy", m.Name, p.uid)
	}
	d.mu.Unlock()
	if m.Teardown() {
		time.Sleep(12 * time.Second)
	}
	return wire.Result{Delivery: policy.Delivery_ANSWERED}
}

type nodeMounts struct{ *watchedNode }

func (nodeMounts) BoundElsewhere(mounts.PathState) bool { return false }
func (nodeMounts) StopProbes(string) bool               { return false }
func (nodeMounts) PodOf(string) mounts.Pod              { return mounts.Pod{} }
func (nodeMounts) StageUsed(_, _ string) bool           { return false }
func (nodeMounts) Refresh()                             {}

func (t nodeMounts) Look(path string) mounts.PathState {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.podAt(path); p.mounted {
		return mounts.PathState{Evidence: true, Mounted: true, Top: &mounts.Mount{Point: path, FsType: "fuse", Device: fmt.Sprint("0:", p.volume)}}
	}
	return mounts.PathState{Evidence: true, Content: mounts.Empty}
}

func (t nodeMounts) Probe(ctx context.Context, at mounts.PathState, ask mounts.Ask) mounts.Answer {
	t.mu.Lock()
	if at.Top == nil || ask.Limit == 0 || ctx.Err() != nil {
		t.mu.Unlock()
		return mounts.Answer{}
	}
	ctx, done := context.WithCancel(ctx)
	defer done()
	p := t.podAt(at.Top.Point)
	p.probes = append(slices.DeleteFunc(p.probes, func(ctx context.Context) bool { return ctx.Err() != nil }), ctx)
	if t.config.observe || t.bypassed.Load() {
		t.violate(watchRule, "the mount of %s is probed while no policy enforces", p.uid)
	}
	condition := t.conditions[p.volume]
	t.mu.Unlock()
	if condition == policy.Condition_UNRESPONSIVE && wait.Sleep(ctx, ask.Limit) != nil {
		return mounts.Answer{}
	}
	return map[policy.Condition]mounts.Answer{
		policy.Condition_WELL: {Health: policy.Health_HEALTHY}, policy.Condition_UNRESPONSIVE: {Health: policy.Health_HUNG},
		policy.Condition_DEAD: {Health: policy.Health_STALE, Errno: syscall.ENOTCONN}, policy.Condition_FAILED: {Health: policy.Health_STALE, Errno: syscall.EIO},
	}[condition]
}

func (t nodeMounts) Targets() (targets []mounts.Target) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.pods {
		if p.mounted {
			targets = append(targets, mounts.Target{Path: p.path})
		}
	}
	return targets
}

func (t nodeMounts) VolumeData(target mounts.Target) (mounts.VolumeData, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return mounts.VolumeData{Driver: driverName, Volume: fmt.Sprint("vol-", t.podAt(target.Path).volume)}, nil
}

// apiServer is slow to list, so that things change meanwhile. It lists other nodes' pods too.
type apiServer struct{ *watchedNode }

const listTime = 3 * time.Second

func (a apiServer) Pod(ctx context.Context, uid string) (*guard.Pod, error) {
	if err := wait.Sleep(ctx, listTime); err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.IndexFunc(a.pods, func(p *runningPod) bool { return p.uid == uid && !p.gone })
	if i < 0 {
		return nil, nil //nolint:nilnil // there is no such pod
	}
	p := a.pods[i]
	return &guard.Pod{
		UID: uid, Node: p.node, Phase: p.phase, Deleting: p.deleting, Started: p.started.Truncate(time.Second),
		Controller: p.controller, ControllerUID: p.controller,
	}, nil
}

func (a apiServer) Evict(ctx context.Context, pod guard.Pod) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	p := a.pods[slices.IndexFunc(a.pods, func(p *runningPod) bool { return p.uid == pod.UID })]
	a.record("the broker asks to evict %s", p.uid)
	a.checkEviction(p)
	if a.budget {
		a.reached["an eviction that a budget blocks"] = true
		return watch.ErrBudget
	}
	a.countEviction(p)
	a.stop(p)
	replacement := a.addPod(p.podSpec)
	replacement.replaces, replacement.older, replacement.mounted = p, false, false
	a.tasks.Go(func() { a.mount(replacement) })
	if a.losesAnswers {
		return context.DeadlineExceeded
	}
	return nil
}
