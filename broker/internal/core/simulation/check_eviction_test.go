package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// watchRule says that the watch keeps no mount busy, touches none for an observer, and takes no teardown for a fault.
const watchRule = "watch"

func evictionEvents() []string {
	return []string{"an eviction", "an eviction that a budget blocks", "the eviction of an older mount's pod", "the eviction of a replacement", "a mount that is gone"}
}

// checkEviction holds a request to G12 by the model's own truth. The caller holds mu.
func (w *watchedNode) checkEviction(p *runningPod) {
	now := time.Now()
	generation := 1
	for earlier := p.replaces; earlier != nil; earlier = earlier.replaces {
		generation++
	}
	for _, rule := range []struct {
		broken bool
		why    string
	}{
		{w.config.observe || w.bypassed.Load(), "no policy enforces"},
		{!w.config.granted, "the policy has no grant"},
		{!p.lost && (!p.mounted || w.conditions[p.volume] != policy.Condition_DEAD) || w.firstDead[p.volume].IsZero(), "its mount is not dead"},
		{now.Sub(w.firstDead[p.volume]) < w.config.after, "its mount has only just died"},
		{p.phase != "Running" || p.deleting, "it is not running"},
		{p.node != thisNode, "it is on another node"},
		{!slices.Contains([]string{"apps/ReplicaSet", "apps/StatefulSet", "apps/DaemonSet"}, p.controller), "nothing will replace it"},
		{now.Sub(w.lastReady) > listTime+time.Second, "the driver is not back"},
		{now.Sub(w.lastEviction) < 5*time.Second, "the last eviction was a moment ago"},
		{w.lastEvicted != nil && w.lastEvicted.mounted && now.Sub(w.lastEviction) < 2*time.Minute, "the last pod has not left"},
		{generation > 1 && now.Sub(w.firstEviction[p.controller]) < 10*time.Minute, "it has only just replaced an evicted pod"},
		{generation > 3, "its controller's pods are evicted again and again"},
	} {
		if rule.broken {
			w.violate("G12", "%s is to be evicted, but %s", p.uid, rule.why)
		}
	}
}

// countEviction notes one that took place. The caller holds mu.
func (w *watchedNode) countEviction(p *runningPod) {
	w.lastEviction, w.lastEvicted = time.Now(), p
	if _, known := w.firstEviction[p.controller]; !known {
		w.firstEviction[p.controller] = time.Now()
	}
	w.reached["an eviction"] = true
	if p.older {
		w.reached["the eviction of an older mount's pod"] = true
	}
	if p.replaces != nil {
		w.reached["the eviction of a replacement"] = true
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
		if gone := f.GetCondition() == policy.Condition_GONE; gone && !p.lost {
			o.node.violate(watchRule, "the teardown of %s is taken for a fault", p.uid)
		} else if gone {
			o.node.reached["a mount that is gone"] = true
		}
		o.node.mu.Unlock()
	}
	return o.Module.Decide(ctx, e)
}
