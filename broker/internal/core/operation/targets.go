package operation

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"sync"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/plugins/policy"
)

// targets keeps looks at a published mount apart from the calls that may change it.
// The call always goes first: a look holds no turn, and the call's arrival ends it.
type targets struct {
	mu    sync.Mutex
	calls map[target]int
	looks map[target]map[*look]struct{}
}

// target goes by the pod where there is one, since kubelet's directory can have several paths.
type target struct{ volume, podOrPath string }

type look struct{ cancel context.CancelFunc }

func targetOf(volume, path string) target {
	return target{volume, cmp.Or(call.PodUID(nil, path), filepath.Clean(path))}
}

// occupy ends the target's looks, and reports whether it had any. None starts until leave is called.
func (ts *targets) occupy(t target) (wasLookedAt bool, leave func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.calls == nil {
		ts.calls = map[target]int{}
	}
	ts.calls[t]++
	for l := range ts.looks[t] {
		l.cancel()
	}
	return len(ts.looks[t]) > 0, func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if ts.calls[t]--; ts.calls[t] == 0 {
			delete(ts.calls, t)
		}
	}
}

// whileIdle returns a context that has ended if a call occupies the target, and ends when one does.
func (ts *targets) whileIdle(ctx context.Context, t target) (idle context.Context, done func()) {
	idle, cancel := context.WithCancel(ctx)
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.calls[t] > 0 {
		cancel()
		return idle, cancel
	}
	if ts.looks == nil {
		ts.looks = map[target]map[*look]struct{}{}
	}
	if ts.looks[t] == nil {
		ts.looks[t] = map[*look]struct{}{}
	}
	l := &look{cancel}
	ts.looks[t][l] = struct{}{}
	return idle, func() {
		cancel()
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if delete(ts.looks[t], l); len(ts.looks[t]) == 0 {
			delete(ts.looks, t)
		}
	}
}

// occupyTarget frees the call's target of probes. A publish needs that too, since a driver may mount anew in it.
func (o *operation) occupyTarget() (leave func()) {
	if !o.Method.Node || !o.Method.Changes() || o.Request.TargetPath == "" {
		return func() {}
	}
	wasLookedAt, leave := o.core.targets.occupy(targetOf(o.Request.VolumeId, o.Request.TargetPath))
	if wasLookedAt {
		o.core.Mounts.StopProbes(o.Request.TargetPath)
	}
	return leave
}

// WhileIdle returns a context for a look at a published mount. It ends as soon as a call
// may change the mount, or a bypass or a reload makes stands false for the current chain.
func (c *Core) WhileIdle(ctx context.Context, volume, path string, stands func(*chain.Chain) bool) (idle context.Context, done func()) {
	held, release := c.holds.while(ctx, func() bool { return stands(c.chain.Load()) })
	idle, leave := c.targets.whileIdle(held, targetOf(volume, path))
	return idle, func() {
		leave()
		release()
	}
}

// Borrow returns the current chain and evidence. The chain's modules stay loaded until release is called.
func (c *Core) Borrow() (current *chain.Chain, known evidence.Source, release func()) {
	setup := c.enter()
	return setup.Chain, c.evidence(setup.Setup), func() { c.leave(setup) }
}

// finding judges the mount that a call for health or stats names. A driver that can answer has its say first.
func (f *facts) finding(l *chain.Link) *policy.Finding {
	o, path := f.o, f.o.Request.TargetPath
	capability := map[string]string{policy.NodeGetVolumeHealth: "GET_VOLUME_HEALTH", policy.NodeGetVolumeStats: "GET_VOLUME_STATS"}[o.Method.Name]
	if path == "" || !o.SeesMounts || f.result == nil && slices.Contains(o.core.Instances.Driver().GetNodeCapabilities(), capability) {
		return nil
	}
	idle, done := o.core.targets.whileIdle(f.ctx, targetOf(o.Request.VolumeId, path))
	defer done()
	o.known.Mounts.Refresh()
	at, answer := o.known.Look(path), mounts.Answer{}
	published, ask := evidence.Published{Volume: o.Request.VolumeId, Path: path}, mounts.Ask{Limit: guard.ProbeLimit(l.ProbeMs)}
	if o.Method.Name == policy.NodeGetVolumeStats {
		ask.Kind = prober.Statfs
	}
	if !l.Observe {
		answer = o.known.ProbePublished(idle, published, at, ask)
	}
	if !at.Evidence || idle.Err() != nil {
		return nil
	}
	return o.known.Finding(published, at, answer)
}
