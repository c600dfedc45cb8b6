package policytest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/plugins/policy"
)

func save(t *testing.T, name, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

// tally counts a volume's calls in a note that lasts an hour.
type tally struct{}

func (tally) Configure(*policy.Setup) *policy.Manifest {
	return &policy.Manifest{Name: "tally", Counters: []string{"calls"}, Hooks: []*policy.Hook{{
		Methods: []string{policy.NodePublishVolume}, Before: true, Facts: []policy.Fact{policy.Fact_SHARED_NOTES, policy.Fact_COUNTERS},
	}}}
}

func (tally) Decide(e *policy.Event) *policy.Decision {
	n := e.VolumeNote("n").GetNumber() + e.SharedNote("step").GetNumber() + e.Total("others") + 1
	return &policy.Decision{Count: []string{"calls"}, Notes: []*policy.NoteChange{{Key: "n", Number: n, KeepMs: 3_600_000}}}
}

func TestNotesInCases(t *testing.T) {
	for keys, failure := range map[string]string{
		"expect: {notes: {key: n, number: 1, keep: 1h}, counts: calls}":                                           "",
		"facts: {notes: {tally: [{key: n, number: 4}], gone: []}}, expect: {notes: {tally: {key: n, number: 5}}}": "",
		"facts: {notes: {key: n, number: 4, age: 25h}}, expect: {notes: {key: n, number: 1}}":                     "",
		"facts: {notes: {key: others, number: 7, elsewhere: true}}, expect: {notes: {key: n, number: 8}}":         "",
		"facts: {notes: {key: step, number: 2, shared: true}}, expect: {notes: {key: n, number: 3}}":              `{key: "step", number: 2, shared: true}`,
		"calls: [{times: 3, every: 59m}, {after: 59m, expect: {notes: {key: n, number: 4}}}]":                     "",
		"calls: [{}, {after: 1h, expect: {notes: {key: n, number: 1}}}]":                                          "",
		"calls: [{}, {facts: {notes: []}, expect: {notes: {key: n, number: 1}}}]":                                 "",
		"calls: [{}, {bypassed: tally, expect: {notes: {key: n, number: 1}, counts: []}}]":                        "",
		"calls: [{times: 3, expect: {notes: {key: n, number: 1}}}]":                                               "call 1 (NodePublishVolume, line 3), time 2 of 3: the notes",
		"expect: {notes: {key: n, number: 1, keep: 2h}}":                                                          "keep: 1h0m0s",
		"expect: {counts: []}": "[calls]",
	} {
		if r := runOne(t, tally{}, keys); r.Passed != (failure == "") || !strings.Contains(r.Text, failure) {
			t.Errorf("%s: want the failure %q, got\n%s", keys, failure, r.Text)
		}
	}
}

func TestMistakesInASequenceAreNamed(t *testing.T) {
	for keys, says := range map[string]string{
		"calls: []":                       "expects nothing",
		"calls: [{}]":                     "expects nothing",
		"calls: [7, {expect: {code: 0}}]": "calls[0]",
		"request: {}, calls: [{expect: {code: OK}}]":                 "stands beside calls",
		"calls: [{after: 1s, expect: {code: OK}}]":                   "this is the first",
		"calls: [{times: 0, expect: {code: OK}}]":                    "from 1 to 10000",
		"calls: [{expect: {invalid: x}}]":                            "a case of its own",
		"calls: [{}, {facts: {history: first}, expect: {code: OK}}]": "follows from the earlier calls",
		"facts: {notes: [{text: x}]}, expect: {code: OK}":            "has no key",
	} {
		if _, err := cases.Read(write(t, keys)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", keys, err, says)
		}
	}
}

func TestAConfigRunsItsWholeChain(t *testing.T) {
	const twoDrivers = "drivers: [{name: a, listen: /a, instances: /a2, policies: [{use: retry}]}, {listen: /b, instances: /b2}]"
	for _, row := range []struct{ config, keys, failure string }{
		{"policies: [{use: rollback}, {name: again, use: retry}]",
			"answers: [{code: Unavailable, leaves: mounted}, OK], expect: {decisions: [rollback: undo, again: retry], code: OK}", ""},
		{"policies: [{use: retry}]", "answers: [Unavailable, OK], expect: {decisions: [other: retry]}", "[retry: retry]"},
		{"policies: [{use: retry, mode: observe}]", "answers: Unavailable, expect: {requests: unchanged, decisions: retry}", ""},
		{"policies: [{use: retry, match: {fsTypes: xfs}}]", "answers: Unavailable, expect: {decisions: []}", ""},
		{"policies: [{use: retry, enforceOn: {nodes: n1}}]", "nodeName: n1, answers: [Unavailable, OK], expect: {code: OK}", ""},
		{"policies: [{use: retry, enforceOn: {nodes: n1}}]", "nodeName: n2, answers: [Unavailable, OK], expect: {code: Unavailable}", ""},
		{"policies: [{profile: auto}]", "answers: {code: Internal, leaves: mounted}, expect: {requests: [unchanged, NodeUnpublishVolume]}", ""},
		{"policies: [{name: r, rules: [{methods: NodePublishVolume, readonly: true}]}]", "expect: {requests: {readonly: true}}", ""},
		{"policies: [{use: republish, settings: {minInterval: 1h}}]",
			"calls: [{}, {after: 59m59s, expect: {requests: []}}, {after: 2s, expect: {requests: unchanged}}]", ""},
		{"policies: [{use: retry}]", "calls: [{times: 20, answers: [Unavailable, Unavailable, OK], expect: {code: OK}}]", ""},
		{"policies: [{use: retry}]", "answers: {code: Unavailable, took: 2m}, expect: {requests: unchanged}", ""},
		{"policies: [{use: retry}]", "answers: {code: Unavailable, callerLeaves: true}, expect: {requests: unchanged}", ""},
		{"policies: [{use: retry, settings: {atempts: 1}}]", "expect: {invalid: atempts}", ""},
		{"policies: [{use: retry, settings: {atempts: 1}}]", "expect: {code: OK}", "config.yaml:1"},
		{"policies: [{use: retry}]", "settings: {attempts: 1}, expect: {code: OK}", "write it in the config"},
		{twoDrivers, "driver: {name: a}, answers: [Unavailable, OK], expect: {code: OK}", ""},
		{twoDrivers, "listen: unix:///b, answers: [Unavailable, OK], expect: {code: Unavailable}", ""},
		{twoDrivers, "expect: {code: OK}", "one of /a, /b"},
	} {
		results, err := Run(t.Context(), save(t, "config.yaml", row.config), write(t, row.keys), nil)
		text := results.Text()
		if err != nil {
			text = err.Error()
		}
		if (results.Passed == 1) != (row.failure == "") || !strings.Contains(text, row.failure) {
			t.Errorf("%s with %s: want the failure %q, got\n%s", row.config, row.keys, row.failure, text)
		}
	}
}
