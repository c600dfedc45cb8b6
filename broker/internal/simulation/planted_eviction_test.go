//go:build planted

package simulation

// evictionPlants are the bugs that the eviction histories must catch.
func evictionPlants() []plant {
	return []plant{
		{"G12", "a pod is evicted without the grant", "core/guard/evict.go", "case !e.Grants.Has(policy.Grant_EVICT):", "case !e.Grants.Has(policy.Grant_EVICT) && !BUG:"},
		{"G12", "the pod of a hung mount is evicted", "core/guard/evict.go", "case e.Condition != policy.Condition_DEAD:", "case e.Condition != policy.Condition_DEAD && !BUG:"},
		{"G12", "another node's pod is evicted", "core/guard/evict.go", "|| pod.Node != node:", "|| pod.Node != node && !BUG:"},
		{"G12", "a pending pod is evicted", "core/guard/evict.go", `case pod.Phase != "Running" ||`, `case pod.Phase != "Running" && !BUG ||`},
		{"G12", "a bare pod is evicted", "core/guard/evict.go", "}, pod.Controller):", "}, pod.Controller) && !BUG:"},
		{"G12", "pods are evicted side by side", "core/guard/evict.go", "if e.LastLeaving {", "if e.LastLeaving && !BUG {"},
		{"G12", "a replacement is evicted at once", "core/guard/evict.go", "Last.Began.Add(replacementPause)):", "Last.Began.Add(replacementPause)) && !BUG:"},
		{"G12", "the rounds never end", "core/guard/evict.go", "case round.Number > maxRounds:", "case round.Number > maxRounds && !BUG:"},
		{"G12", "a lost answer counts as no eviction", "watch/rounds.go", "|| errors.Is(err, ErrRefused) {", "|| errors.Is(err, ErrRefused) || BUG && err != nil {"},
		{"G12", "the mount is not asked again", "watch/evict.go", "if e.Condition = answered; !t.allowed", "if !BUG {\ne.Condition = answered\n}\nif !t.allowed"},
		{"G12", "a pod is evicted while the driver is away", "watch/driver.go", "reply.GetReady().GetValue()", "reply.GetReady().GetValue() || BUG"},
		{"G12", "a pod is evicted while the driver is not registered", "watch/driver.go", "case !registered:", "case !registered && !BUG:"},
		{"G12", "a driver that has just returned will do", "core/guard/evict.go", "e.Last.Add(EvictionGap)}\n", "e.Last.Add(EvictionGap)}\nif BUG {\ndue[1] = due[0]\n}\n"},
		{"G12", "a quick restart goes unnoticed", "watch/driver.go", "instance != w.driver.instance:", "instance != w.driver.instance && !BUG:"},
		{"G12", "the annotation is ignored", "core/guard/evict.go", "case pod.Spared:", "case pod.Spared && !BUG:"},
		{"G12", "an init container counts", "core/guard/evict.go", "case !c.Used:", "case !c.Used && !BUG:"},
		{"G12", "a replacement that cannot mount stops nothing", "core/guard/evict.go", `case c.Waiting != "":`, `case c.Waiting != "" && !BUG:`},
		{"G12", "a pod is evicted onto a broken stage", "core/guard/evict.go", `if problem != "" {`, `if problem != "" && !BUG {`},
		{"G12", "a stage that is older than the broker is not looked for", "watch/stage.go", "if p.recorded ||", "if p.recorded || BUG ||"},
		{"G12", "a stage is unstaged again and again", "core/guard/restage.go", "case tried:", "case tried && !BUG:"},
		{"G12", "a stage is renewed under an unrecorded publish", "core/operation/for_health.go", "return at.Mounted && !dead(at)", "return at.Mounted && !dead(at) && !BUG"},
		{"G12", "an observer evicts", "watch/evict.go", "if !t.request.link.Observe {", "if !t.request.link.Observe || BUG {"},
		{"G12", "an observer renews a stage", "core/operation/for_health.go", "if r.By.Observe {", "if r.By.Observe && !BUG {"},
		{"G12", "any vanished mount counts as dead", "core/evidence/finding.go", "(p.Seen.Disconnected ||", "(p.Seen.Disconnected || BUG ||"},
		{"G12", "no vanished mount counts as dead", "core/evidence/finding.go", "&& s.daemonDied(p):", "&& s.daemonDied(p) && !BUG:"},
		{watchRule, "a teardown leaves a probe running", "core/interrupt/interrupt.go", "return len(calls) > 0", "return len(calls) > 0 && !BUG"},
		{watchRule, "a mount is probed for an observer", "watch/examine.go", "if !l.Observe ||", "if !l.Observe || BUG ||"},
	}
}
