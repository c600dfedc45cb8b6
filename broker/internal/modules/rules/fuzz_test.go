package rules_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/trace"
)

// FuzzRules holds any rules to this: they are refused with a place and in plain
// text, or else their decisions are well formed and show no secret.
func FuzzRules(f *testing.F) {
	for _, example := range examples(f) {
		f.Add(example)
	}
	f.Add(policyOf(`methods: "*Volume", after: failure, retry: {delay: {cel: 'duration("1s")'}}, report: {cel: 'outcome.message + facts.request_json'}`))
	f.Add(policyOf(`methods: NodeStageVolume, when: 'request.secrets.all(k, v, v != k)', setVolumeContext: {cel: request.secrets}`))
	const secret = "b7c1e0a94f5d2386"
	f.Fuzz(func(t *testing.T, list string) {
		if !onlyRules(list) {
			return
		}
		chained, err := load(t, list, false)
		if err != nil {
			problems, _ := errors.AsType[config.Problems](err)
			if len(problems) == 0 || problems[0].File == "" || strings.ContainsFunc(problems[0].String(), func(r rune) bool { return !strconv.IsPrint(r) }) {
				t.Fatalf("not a located line of plain text: %q", err)
			}
			return
		}
		checkDecisions(t, chained, secret)
	})
}

// onlyRules keeps the fuzzer from loading a file or starting a program.
func onlyRules(list string) bool {
	c, _ := config.Parse("", []byte("policies:\n"+list), config.Flags{Endpoint: "/a", CSIAddress: "/b"})
	if c == nil {
		return true
	}
	for _, d := range c.Drivers {
		for _, p := range d.Policies {
			if p.Rules == nil {
				return false
			}
		}
	}
	return true
}

func checkDecisions(t *testing.T, chained []chain.Policy, secret string) {
	t.Helper()
	r, secrets := newRig(t, chained), "secrets: {key: "+secret+"}"
	for _, x := range []exchange{
		{method: "CreateVolume", request: secrets + ", capacityRange: {requiredBytes: 2Ti}", reply: "volume: {volumeId: v}"},
		{method: "NodeStageVolume", request: secrets + ", fsType: xfs", fails: "bad key " + secret},
		{method: "NodeGetInfo", reply: "nodeId: n, accessibleTopology: {segments: {example.com/zone: A}}"},
		{method: "DeleteSnapshot", request: secrets},
	} {
		r.sent = nil
		r.call(t, x)
		for _, body := range r.sent {
			if strings.Count(string(body), secret) > 1 {
				t.Errorf("a rule copied the secret into %q", body)
			}
		}
	}
	if broke := r.reasons(trace.Broke); strings.Contains(broke, "malformed decision") {
		t.Error(broke)
	}
}
