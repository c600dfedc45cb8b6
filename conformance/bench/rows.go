package main

import "context"

// part is a row of the report, or a few that share their set-up. --only chooses by name.
type part struct {
	name string
	run  func(*bench, context.Context) error
}

// parts is in the order of the report. A new one has a file of its own, and a line here.
func parts() []part {
	return []part{
		{"republish", (*bench).timeRepublish},
		{"kept", (*bench).timeKept},
		{"crowd", (*bench).timeConcurrent},
		{"wasm", (*bench).timeDecisions},
		{"start", (*bench).timeFirstCall},
		{"rules", (*bench).measureRules},
		{"commits", (*bench).countCommits},
		{"volumes", (*bench).scaleVolumes},
		{"journal", (*bench).restartLargeJournal},
		{"mounts", (*bench).scaleMounts},
		{"churn", (*bench).publishAmongChanges},
		{"shared", (*bench).growPods},
		{"setup", (*bench).growVolumes},
		{"listing", (*bench).scaleListing},
		{"memory", (*bench).measureMemory},
		{"probes", (*bench).probeWithinLimit},
		{"watch", (*bench).measureWatch},
	}
}
