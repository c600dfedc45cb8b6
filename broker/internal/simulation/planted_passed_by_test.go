//go:build planted

package simulation

// passedByPlants are the bugs that show only when calls pass the broker by, or mounts change behind its back.
func passedByPlants() []plant {
	return []plant{
		{"G3", "a failed teardown ends no doubt", "core/operation/record.go", "return path.NoParent || path.Evidence", "return path.NoParent || !BUG && path.Evidence"},
		{"G3", "a failed teardown ends a doubt over a mount", "core/operation/record.go", "path.Evidence && !path.Mounted", "path.Evidence && (!path.Mounted || BUG)"},
		{"G3", "only a first publish has a bare target", "core/guard/callers.go", "!s.succeeded() && !s.Taken &&", "!s.succeeded() && (OpenFirst(s) || !BUG) && !s.Taken &&"},
		{"G4", "a changed path is still the attempt's", "core/guard/mark.go", "s.Path.Evidence && !seen.IsZero()", "s.Path.Evidence && !BUG && !seen.IsZero()"},
		{"G4", "a failed undo leaves no mark", "core/operation/undo.go", "if result.Delivery == policy.Delivery_ANSWERED &&", "if !BUG && result.Delivery == policy.Delivery_ANSWERED &&"},
		{"G4", "a pod that cannot be read has no containers", "core/guard/mark.go", "return s.Pod.Unreadable ||", "return s.Pod.Unreadable && !BUG ||"},
		{"G4", "an inline volume's earlier boot is forgotten", "core/guard/undo.go", "(s.Record.LeftMount || s.Pod", "(s.Record.LeftMount && !BUG || s.Pod"},
		{"G4", "a teardown keeps the mount of an earlier boot", "state/journal/transition.go", "case t.StillRemoving:",
			"case BUG && r.LeftMount && len(r.Open) == 0:\n*r = Record{Removing: r.Removing, LeftMount: true}\nreturn stored\ncase t.StillRemoving:"},
		{liveMount, "a new container is overlooked", "core/guard/mark.go", "|| s.Pod.Containers != s.Record", "|| !BUG && s.Pod.Containers != s.Record"},
		{liveMount, "a stage is undone under a publish that is no bind", "core/evidence/call.go", "|| c.Mounts.StageUsed(", "|| !BUG && c.Mounts.StageUsed("},
		{podData, "only a record shows that an inline volume has data", "core/guard/undo.go", `s.Pod.Containers != "")`, `s.Pod.Containers != "" && !BUG)`},
		{podData, "any inline volume passes for memory", "core/guard/undo.go", "&& !s.InMemory", "&& !s.InMemory && !BUG"},
		{"G5", "another mount is evidence", "core/guard/success.go", "case success.Lapsed || MountLost(s):", "case (success.Lapsed || MountLost(s)) && !BUG:"},
		{"G5", "a lapsed success is evidence again", "state/journal/transition.go", "r.Success.Lapsed = t.Seen, Pins{}, false, !r.Success.IsZero()",
			"r.Success.Lapsed = t.Seen, Pins{}, false, !r.Success.IsZero() && !BUG"},
		{"G6", "pins outlast their mount", "state/journal/transition.go", "t.Seen, Pins{}, false,", "t.Seen, map[bool]Pins{true: r.Pins}[BUG], false,"},
		{"G6", "a read-only mount passes for a writable one", "core/guard/mark.go", `if slices.Contains(p.Top.Options, "ro") {`, `if slices.Contains(p.Top.Options, "ro") && !BUG {`},
		{"G11", "an OK waits for an unread journal while nothing enforces", "core/operation/record.go", "OnlyObserves() &&", "OnlyObserves() && !BUG &&"},
	}
}
