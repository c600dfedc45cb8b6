package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// watchRule says that the watch keeps no mount busy, touches none for an observer, and takes no teardown for a fault.
const watchRule = "watch"

func evictionEvents() []string {
	return []string{
		"an eviction", "an eviction that a budget blocks", "the eviction of an older mount's pod", "the eviction of a replacement", "a mount that is gone",
		"a pod that cannot be evicted", "the eviction of a vanished mount's pod", "a renewed stage", "an unstage in a renewal", "a replacement that waits",
	}
}

const (
	// lastLook is how long the broker's last look at a mount can take. It cannot know what happens meanwhile.
	lastLook = 1100 * time.Millisecond
	// noticed is the shortest absence of the driver or its registration that cannot fall between two of the broker's questions.
	noticed = 2100 * time.Millisecond
)

// evictionTruth is what the checker remembers. The lock of watchedNode guards it.
type evictionTruth struct {
	// changed is the time of the latest step or relapse.
	changed time.Time
	// troubled is when the driver or its registration last went, and steady when the latest absence that counts ended.
	troubled, steady time.Time
	lastEviction     time.Time
	lastEvicted      *runningPod
	// These are by controller. firstAsked leaves out what a budget has refused.
	firstAsked map[string]time.Time
	evicted    map[string]bool
	// waiting is a pod with no mount, of a controller that has had one evicted, at the latest listing.
	waiting *runningPod
}

// noteStep follows each step. The caller holds mu.
func (w *watchedNode) noteStep(s nodeStep, wasTroubled bool) {
	w.changed = time.Now()
	switch troubled := w.away || w.unregistered; {
	case troubled && !wasTroubled:
		w.troubled = w.changed
	case s.action == crashDriver, !troubled && wasTroubled && time.Since(w.troubled) > noticed:
		w.steady = w.changed
	}
	for _, d := range w.daemons {
		d.unstaged = false // with its wishes, the broker may forget what it has tried
	}
}

// noteListing needs mu.
func (w *watchedNode) noteListing() {
	w.waiting = nil
	for _, p := range w.pods {
		if p.daemon == nil && !p.deleting && p.node == thisNode && w.evicted[p.controller] {
			w.waiting, w.reached["a replacement that waits"] = p, true
		}
	}
}

func replaceable(p *runningPod) bool {
	return slices.Contains([]string{"apps/ReplicaSet", "apps/StatefulSet", "apps/DaemonSet"}, p.controller)
}

func evictable(p *runningPod) bool {
	return p.currentPhase() == "Running" && !p.deleting && p.node == thisNode && replaceable(p) && !p.spared && !p.initOnly && !p.twoBudgets
}

func (w *watchedNode) enforces() bool { return !w.config.observe && !w.bypassed.Load() }

// deadSince is zero unless the pod's mount counts as dead. One that has vanished does if it died first, or its driver has restarted.
func (w *watchedNode) deadSince(p *runningPod) time.Time {
	switch {
	case p.mounted && p.daemon.dead(), !p.lost.IsZero() && !p.daemon.firstDead.IsZero() && p.daemon.firstDead.Before(p.lost):
		return p.daemon.firstDead
	case p.publisher != w.instance:
		return p.lost
	default:
		return time.Time{}
	}
}

// stageBroken leaves out a stage that is gone and that the broker never saw, since it looks like that of a driver that mounts none.
func (w *watchedNode) stageBroken(p *runningPod) bool {
	v := w.volumes[p.volume]
	return w.habits.stages && (v.stage == nil && v.recorded || v.stage != nil && v.stage.condition != policy.Condition_WELL)
}

// checkEviction holds a request to G12 by the model's own truth. The caller holds mu.
func (w *watchedNode) checkEviction(p *runningPod) {
	now := time.Now()
	settled := now.Sub(w.changed) > lastLook
	generation := 1
	for earlier := p.replaces; earlier != nil; earlier = earlier.replaces {
		generation++
	}
	for _, rule := range []struct {
		broken bool
		why    string
	}{
		{!w.enforces(), "no policy enforces"},
		{!w.config.granted, "the policy has no grant"},
		{w.deadSince(p).IsZero(), "its mount is not dead"},
		{now.Sub(w.deadSince(p)) < w.config.after, "its mount has only just died"},
		{p.currentPhase() != "Running" || p.deleting && settled, "it is not running"},
		{p.node != thisNode, "it is on another node"},
		{!replaceable(p), "nothing will replace it"},
		{p.spared, "it has opted out"},
		{p.initOnly, "no running container mounts the volume"},
		{settled && w.away, "the driver is not back"},
		{settled && w.unregistered, "the driver is not registered"},
		{settled && now.Sub(w.steady) < w.config.after, "the driver has only just returned"},
		{settled && w.stageBroken(p), "its stage is broken"},
		{w.waiting != nil, "a replacement has not got its volume"},
		{now.Sub(w.lastEviction) < 5*time.Second, "the last eviction was a moment ago"},
		{w.lastEvicted != nil && w.lastEvicted.mounted && now.Sub(w.lastEviction) < 2*time.Minute, "the last pod has not left"},
		{generation > 1 && now.Sub(w.firstAsked[p.controller]) < 10*time.Minute, "it has only just replaced an evicted pod"},
		{generation > 3, "its controller's pods are evicted again and again"},
	} {
		if rule.broken {
			w.violate("G12", "%s is to be evicted, but %s", p.uid, rule.why)
		}
	}
}

// countEviction notes one that took place. The caller holds mu.
func (w *watchedNode) countEviction(p *runningPod) {
	w.lastEviction, w.lastEvicted, w.evicted[p.controller] = time.Now(), p, true
	w.reach("an eviction", true)
	w.reach("the eviction of an older mount's pod", p.older)
	w.reach("the eviction of a replacement", p.replaces != nil)
	w.reach("the eviction of a vanished mount's pod", p.swept)
}

// checkRenewal judges a stage or an unstage that no call of kubelet's has caused. The caller holds mu.
func (w *watchedNode) checkRenewal(m *method.Method, v *fuseVolume) {
	w.record("the broker sends %s for %s", m.Name, v.id)
	live := slices.ContainsFunc(w.pods, func(p *runningPod) bool { return p.mounted && w.volumes[p.volume] == v && !p.daemon.dead() })
	switch {
	case v.renewing && m.SetsUp(): // nothing may keep the stage from following its unstage
	case !w.enforces() || !w.config.granted:
		w.violate("G12", "the stage of %s is renewed for no policy that may evict", v.id)
	case time.Since(w.changed) < lastLook:
	case live || !v.staged || v.stage != nil && !v.stage.dead():
		w.violate("G12", "the stage of %s is renewed, but is alive, has a live publish or is not wanted", v.id)
	case m.Teardown() && (v.stage == nil || !v.stage.repeated || v.stage.unstaged):
		w.violate("G12", "the stage of %s is unstaged before it was repeated, or twice", v.id)
	}
	if v.renewing = m.Teardown(); v.renewing && v.stage != nil {
		v.stage.unstaged = true
	}
	w.reach("a renewed stage", m.SetsUp())
	w.reach("an unstage in a renewal", m.Teardown())
}

// checkNobodyIsForgotten finds, after a long quiet, a pod that nothing speaks against evicting.
func (w *watchedNode) checkNobodyIsForgotten() {
	w.mu.Lock()
	defer w.mu.Unlock()
	pending := slices.ContainsFunc(w.pods, func(p *runningPod) bool {
		return !p.deleting && p.currentPhase() == "Pending" && !w.firstAsked[p.controller].IsZero()
	})
	if !w.enforces() || !w.config.granted || w.away || w.unregistered || w.budget || pending {
		return
	}
	for _, p := range w.pods {
		dead := p.daemon.dead() && (p.mounted || p.swept && !p.older && !p.daemon.revived && !w.habits.daemonsOutside)
		first := w.firstAsked[p.controller]
		if dead && evictable(p) && time.Since(w.changed) > 20*time.Minute && !w.stageBroken(p) && (first.IsZero() || p.started.Before(first.Truncate(time.Second))) {
			w.violate("G12", "%s has had a dead mount for long, and nothing speaks against its eviction", p.uid)
		}
	}
}

// overheard checks each event of the watch on its way to the policy.
type overheard struct {
	plugins.Module
	node *watchedNode
}

func (o overheard) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	if f := e.GetFacts().GetFinding(); f != nil {
		o.node.mu.Lock()
		p := o.node.podAt(e.GetRequest().GetTargetPath())
		o.node.record("the policy hears that the mount of %s is %s", p.uid, f.GetCondition())
		if gone := f.GetCondition() == policy.Condition_GONE; gone && p.lost.IsZero() {
			o.node.violate(watchRule, "the teardown of %s is taken for a fault", p.uid)
		} else if gone {
			o.node.reached["a mount that is gone"] = true
		}
		o.node.mu.Unlock()
	}
	return o.Module.Decide(ctx, e)
}
