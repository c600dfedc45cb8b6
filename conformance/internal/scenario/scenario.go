// Package scenario holds the faults that real drivers have shown. Each is one script that is
// played against the fault driver, alone and behind the broker, and judges what it sees.
package scenario

import (
	"fmt"
	"slices"

	"github.com/csiward/csiward/conformance/internal/harness"
)

// Scenario is a fault and the policy that cures it.
type Scenario struct {
	Name  string
	Fault string
	// Policy is the built-in, or "instances" where the broker needs none. Settings are its settings as one line of YAML.
	Policy   string
	Settings string

	needs   []need
	driver  harness.DriverSpec
	metrics bool
	play    func(*trial) Outcome
}

// All returns every scenario, grouped by policy.
func All() []Scenario {
	return slices.Concat(
		rollbackScenarios(), retryScenarios(), readonlyScenarios(), republishScenarios(), nodeIDScenarios(),
		attachmentScenarios(), errorScenarios(), deadlineScenarios(), limitScenarios(), mountcheckScenarios(), healthScenarios(),
		diskcheckScenarios(), holdScenarios(), confirmScenarios(), listScenarios(), instanceScenarios(),
	)
}

// Side is one way to play a scenario.
type Side string

const (
	// Without calls the driver directly.
	Without Side = "without"
	// With calls it through a broker that enforces the scenario's policy.
	With Side = "with"
)

// Verdict sorts an outcome.
type Verdict string

const (
	// Harm means that the fault did the damage that the scenario is about.
	Harm Verdict = "harm"
	// Cure means that every part of the right outcome was seen.
	Cure Verdict = "cure"
	// Failed means that something else happened.
	Failed Verdict = "failed"
	// Skipped means that the machine lacks a privilege or a tool.
	Skipped Verdict = "skipped"
)

// Expected returns the verdict that the side should reach.
func (s Side) Expected() Verdict {
	if s == With {
		return Cure
	}
	return Harm
}

// Outcome is what happened on one side.
type Outcome struct {
	Verdict Verdict `json:"verdict"`
	Text    string  `json:"text"`
	// Logs holds the output of the driver and the broker, if the verdict is not the expected one.
	Logs string `json:"logs,omitempty"`
}

func harm(format string, args ...any) Outcome {
	return Outcome{Verdict: Harm, Text: fmt.Sprintf(format, args...)}
}

func cure(format string, args ...any) Outcome {
	return Outcome{Verdict: Cure, Text: fmt.Sprintf(format, args...)}
}
