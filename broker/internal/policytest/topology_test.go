package policytest

import (
	"fmt"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

// placer puts a volume in a tier by its size, and in its zone's rack.
type placer struct{ facts []policy.Fact }

func (p placer) Configure(*policy.Setup) *policy.Manifest {
	return &policy.Manifest{Hooks: []*policy.Hook{{Methods: []string{policy.CreateVolume}, AfterSuccess: true, Facts: p.facts}}}
}

func (placer) Decide(e *policy.Event) *policy.Decision {
	segments := map[string]string{"size": fmt.Sprint(e.GetRequest().GetRequiredBytes()>>30, "-", e.GetRequest().GetLimitBytes()>>30)}
	for _, t := range e.GetOutcome().GetReply().GetTopology() {
		segments["rack"] = t.GetSegments()["zone"] + "1"
	}
	return &policy.Decision{Reason: "placed", EditReply: &policy.ReplyEdits{SetSegments: segments}}
}

// A module that works without naming the facts would be half run by a broker that lacks them.
func TestCapacityAndTopologyNeedTheirFacts(t *testing.T) {
	const (
		call  = "call: CreateVolume, request: {capacityRange: {requiredBytes: 2Gi, limitBytes: 3Gi}}, answers: [{reply: {volume: {volumeId: v, accessibleTopology: [{segments: {zone: a}}]}}}], "
		reply = "expect: {reply: {volume: {volumeId: v, accessibleTopology: [{segments: {zone: a, rack: a1, size: %s}}]}}}"
	)
	for expect, facts := range map[string][]policy.Fact{
		fmt.Sprintf(reply, "2-3"):                     {policy.Fact_CAPACITY, policy.Fact_TOPOLOGY},
		fmt.Sprintf(reply, "0-0"):                     {policy.Fact_TOPOLOGY},
		"expect: {broken: add TOPOLOGY to the facts}": {policy.Fact_CAPACITY},
	} {
		if result := runOne(t, placer{facts}, call+expect); !result.Passed {
			t.Errorf("with %v:\n%s", facts, result.Text)
		}
	}
}
