package report

import (
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/state/bypass"
)

// Outcome is what one broker says of a change.
type Outcome interface{ Bypass | Release }

// FleetChange is the outcome of a bypass or a release on many brokers.
type FleetChange[T Outcome] struct {
	Reach
	DryRun   bool                 `json:"dryRun"`
	Brokers  []Answer[Changes[T]] `json:"brokers"`
	Warnings []string             `json:"warnings,omitempty"`
}

// Changes is what one broker did, with an outcome for each volume.
type Changes[T Outcome] struct {
	// Volumes is empty for a change to all volumes.
	Volumes  []string `json:"volumeIds"`
	Outcomes []T      `json:"outcomes"`
	// Skipped says why the change does not apply to this broker.
	Skipped string `json:"skipped,omitempty"`
}

// Text renders the outcomes for a terminal.
func (c FleetChange[T]) Text() string {
	var p page
	if c.DryRun {
		p.line("A dry run: nothing has changed.")
	}
	printByWorkload(&p, c.Brokers, func(changes Changes[T]) string {
		var own page
		if c.DryRun {
			own.line("Would be asked, for %s.", or(strings.Join(changes.Volumes, ", "), "every volume"))
		}
		if changes.Skipped != "" {
			own.line("Skipped: %s", changes.Skipped)
		}
		switch outcomes := any(changes.Outcomes).(type) {
		case []Bypass:
			printBypassOutcomes(&own, outcomes)
		case []Release:
			for _, r := range outcomes {
				own.indent("", r.Text())
			}
		}
		return own.String()
	})
	for _, warning := range c.Warnings {
		p.line("warning: %s", warning)
	}
	if c.print(&p); !c.OK() && !c.DryRun {
		p.line("These may not have the change. It is safe to run the command again.")
	}
	return p.String()
}

// printBypassOutcomes prints how things stand after the last of them.
func printBypassOutcomes(p *page, outcomes []Bypass) {
	if len(outcomes) == 0 {
		return
	}
	b := outcomes[len(outcomes)-1]
	if !slices.ContainsFunc(outcomes, func(b Bypass) bool { return b.Changed }) {
		p.line("Nothing changed.")
	}
	if !b.BypassAll && len(b.Bypasses) == 0 {
		p.line("No policy is bypassed.")
	}
	printScopes(p, b.BypassAll, b.Bypasses)
	if !b.BrokerRunning {
		p.line("The broker did not answer, but this is saved for it.")
	}
	for _, warning := range b.Warnings {
		p.line("warning: %s", warning)
	}
}

// printScopes is printBypasses without the times.
func printScopes(p *page, all bool, rules []bypass.Rule) {
	printBypasses(p, all, nil)
	for _, r := range rules {
		p.line("Bypassed: %s", r.Scope)
	}
}
