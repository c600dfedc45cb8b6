package report

import (
	"time"

	"github.com/csiward/csiward/broker/internal/state/bypass"
)

// Bypass is the outcome of a bypass command.
type Bypass struct {
	// Changed is false if things already stood as asked.
	Changed       bool          `json:"changed"`
	BrokerRunning bool          `json:"brokerRunning"`
	BypassAll     bool          `json:"bypassAll"`
	Bypasses      []bypass.Rule `json:"bypasses"`
	Warnings      []string      `json:"warnings,omitempty"`
}

// Text renders the outcome for a terminal.
func (b Bypass) Text() string {
	var p page
	if !b.Changed {
		p.line("Nothing changed.")
	}
	if !b.BypassAll && len(b.Bypasses) == 0 {
		p.line("No policy is bypassed.")
	}
	printBypasses(&p, b.BypassAll, b.Bypasses)
	if !b.BrokerRunning {
		p.line("No broker answered. This is saved, and any broker on this state directory follows it.")
	}
	for _, warning := range b.Warnings {
		p.line("warning: %s", warning)
	}
	return p.String()
}

func printBypasses(p *page, all bool, rules []bypass.Rule) {
	if all {
		p.line("Bypassed: every policy, by bypass: true in the config")
	}
	for _, r := range rules {
		p.line("Bypassed: %s, since %s", r.Scope, r.Since.UTC().Format(time.RFC3339))
	}
}
