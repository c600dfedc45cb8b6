//go:build planted

package simulation

// evictionPlants are the bugs that the eviction histories must catch.
func evictionPlants() []plant {
	return []plant{
		{"G12", "a pod is evicted without the grant", "guard/evict.go", "case !e.Grants.Has(policy.Grant_EVICT):", "case !e.Grants.Has(policy.Grant_EVICT) && !BUG:"},
		{"G12", "the pod of a hung mount is evicted", "guard/evict.go", "case e.Condition != policy.Condition_DEAD:", "case e.Condition != policy.Condition_DEAD && !BUG:"},
		{"G12", "another node's pod is evicted", "guard/evict.go", "|| pod.Node != node:", "|| pod.Node != node && !BUG:"},
		{"G12", "a pending pod is evicted", "guard/evict.go", `case pod.Phase != "Running" ||`, `case pod.Phase != "Running" && !BUG ||`},
		{"G12", "a bare pod is evicted", "guard/evict.go", "}, pod.Controller):", "}, pod.Controller) && !BUG:"},
		{"G12", "pods are evicted side by side", "guard/evict.go", "if e.LastLeaving {", "if e.LastLeaving && !BUG {"},
		{"G12", "a replacement is evicted at once", "guard/evict.go", "Last.Began.Add(replacementPause)):", "Last.Began.Add(replacementPause)) && !BUG:"},
		{"G12", "the rounds never end", "guard/evict.go", "case round.Number > maxRounds:", "case round.Number > maxRounds && !BUG:"},
		{"G12", "a lost answer counts as no eviction", "watch/rounds.go", "|| errors.Is(err, ErrRefused) {", "|| errors.Is(err, ErrRefused) || BUG && err != nil {"},
		{watchRule, "a teardown leaves a probe running", "operation/targets.go", "l.cancel()\n", "if !BUG {\nl.cancel()\n}\n"},
		{watchRule, "a mount is probed for an observer", "watch/examine.go", "if !l.Observe ||", "if !l.Observe || BUG ||"},
	}
}
