//go:build planted

package simulation

// groundPlants are the bugs that make suspicion last too long, or proof and orders too short.
func groundPlants() []plant {
	return []plant{
		{"G13", "a fourth call is held", "core/guard/ground.go", "case earlier.Calls >= suspectedCalls:", "case earlier.Calls > suspectedCalls || earlier.Calls == suspectedCalls && !BUG:"},
		{"G13", "the minute never ends", "core/guard/ground.go", "SuspicionLeft(earlier, now) <= 0:", "SuspicionLeft(earlier, now) <= 0 && (Delays(d) || !BUG):"},
		{"G13", "a profile gives orders", "core/guard/ground.go", "&& !fromProfile:", "&& (!fromProfile || BUG):"},
		{"G13", "an order runs out", "core/guard/ground.go", "case d.Ground == policy.Ground_ORDER", "case !BUG && d.Ground == policy.Ground_ORDER"},
		{"G13", "proof runs out", "core/guard/ground.go", "case d.Ground == policy.Ground_PROOF", "case !BUG && d.Ground == policy.Ground_PROOF"},
		{"G13", "an undo that fails stays proof", "core/guard/ground.go", "past.UndoFailed", "(past.UndoFailed && !BUG)"},
		{"G13", "suspicion fails a call of Nomad's", "core/guard/ground.go", "case ForNomad(location) &&", "case ForNomad(location) && !BUG &&"},
		{"G13", "a restart forgets the count", "state/journal/transition.go", "r.Doubts, r.Open = slices.Compact(", "if BUG {\nr.Suspicion = nil\n}\nr.Doubts, r.Open = slices.Compact("},
		{promise, "a publish starts a count of its own", "core/suspicion/suspicion.go", "count.Calls, count.Since = stage.Calls, stage.Since", "if !BUG {\ncount.Calls, count.Since = stage.Calls, stage.Since\n}"},
		{promise, "a wait on suspicion has no end", "core/operation/before.go", "if o.suspecter.by == nil {", "if o.suspecter.by == nil || BUG {"},
		{promise, "a suspect OK loses an earlier attempt's mount", "core/guard/ground.go", "&& overMount {", "&& overMount && !BUG {"},
	}
}
