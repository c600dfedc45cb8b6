package policytest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// probe asks for every event and fact, and decides as it is told.
type probe struct {
	grants []policy.Grant
	decide func(*policy.Event) *policy.Decision
}

func (p probe) Configure(*policy.Setup) *policy.Manifest {
	facts := []policy.Fact{policy.Fact_PAST, policy.Fact_STALENESS, policy.Fact_ATTACHMENTS, policy.Fact_REPORTED_ATTACHMENT, policy.Fact_PERSISTENT_VOLUME}
	return &policy.Manifest{Name: "probe", Grants: p.grants, Hooks: []*policy.Hook{{Methods: method.Names(), Before: true, AfterFailure: true, Facts: facts}}}
}

func (p probe) Decide(e *policy.Event) *policy.Decision { return p.decide(e) }

func before(d *policy.Decision) probe {
	return probe{decide: func(e *policy.Event) *policy.Decision {
		if e.Phase == policy.Phase_BEFORE {
			return d
		}
		return nil
	}}
}

func write(t *testing.T, keys string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "cases.yaml")
	if err := os.WriteFile(file, []byte("call: NodePublishVolume\ncases:\n  - {name: one, "+keys+"}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func runOne(t *testing.T, p policy.Policy, keys string) Result {
	t.Helper()
	all, err := cases.Read(write(t, keys))
	if err != nil {
		t.Fatal(err)
	}
	module, err := plugins.OpenBuiltin(p, plugins.Options{})
	if err != nil {
		t.Fatal(err)
	}
	result := runCase(t.Context(), all[0], alone(all[0], module, false), &transcript{})
	result.Text = result.details()
	return result
}

func TestEveryExpectationCanFail(t *testing.T) {
	p := probe{decide: func(e *policy.Event) *policy.Decision {
		switch {
		case e.Phase == policy.Phase_BEFORE:
			return &policy.Decision{Reason: "tighten", Edit: &policy.Edits{Readonly: true}, Schedule: &policy.Schedule{Priority: 2}}
		case e.Attempt == 1:
			return &policy.Decision{Reason: "again", Retry: &policy.Retry{DelayMs: 1500}, Pause: &policy.Pause{Key: "q", ForMs: 1000}}
		}
		return nil
	}}
	const valid = "answers: [{code: Internal, message: on fire}], expect: {requests: [{readonly: true}, {readonly: true}], code: Internal, message: fire, " +
		"decisions: [edit, retry], reason: again, waits: [1.5s], schedule: {priority: 2}, pause: {key: q, for: 1s}, refused: []}"
	if result := runOne(t, p, valid); !result.Passed {
		t.Fatal(result.Text)
	}
	for _, row := range []struct{ old, new, expected, got string }{
		{"[{readonly: true}, ", "[unchanged, ", "readonly: (not set)", "readonly: true"},
		{"[{readonly: true}, ", "[", "[NodePublishVolume]", "[NodePublishVolume, NodePublishVolume]"},
		{", {readonly: true}]", ", NodeUnpublishVolume]", "[NodePublishVolume, NodeUnpublishVolume]", "[NodePublishVolume, NodePublishVolume]"},
		{"code: Internal, message: fire", "code: OK", "OK", "INTERNAL"},
		{"message: fire", "message: water", "… water …", "on fire"},
		{"message: fire", "reply: {}", "a reply", "INTERNAL"},
		{"[edit, retry]", "[edit]", "[edit]", "[edit, retry]"},
		{"reason: again", "reason: never", "… never …", "tighten | again"},
		{"[1.5s]", "[]", "[]", "[1.5s]"},
		{"priority: 2", "priority: 1", "{outlive: 0s, priority: 1, queues: []}", "{outlive: 0s, priority: 2, queues: []}"},
		{"for: 1s", "for: 2s", `{key: "q", for: 2s}`, `{key: "q", for: 1s}`},
		{"refused: []", "refused: [G5]", "G5 (no invented success)", "(none)"},
		{"refused: []", "broken: panic", "… panic …", "(none)"},
		{valid, "expect: {invalid: bad}", "… bad …", "(none)"},
	} {
		r := runOne(t, p, strings.Replace(valid, row.old, row.new, 1))
		if r.Passed || len(r.Failures) != 1 || r.Failures[0].Expected != row.expected || r.Failures[0].Got != row.got {
			t.Errorf("with %s: want %q against %q, got\n%s", row.new, row.expected, row.got, r.Text)
		}
	}
}

func TestWhatGoesWrongFailsACaseThatDoesNotExpectIt(t *testing.T) {
	greedy := before(nil)
	greedy.grants = []policy.Grant{policy.Grant_SUCCEED}
	for _, row := range []struct {
		p                  probe
		keys, says, excuse string
	}{
		{before(&policy.Decision{Reason: "r", Edit: &policy.Edits{AddMountFlags: []string{"rw"}}}), "", "refuses edit under G6 (edits are few", "refused: [G6]"},
		{before(&policy.Decision{Reason: "r", Answer: &policy.Answer{}}), "call: DeleteVolume, ", "lacks the succeed grant", "refused: [G5]"},
		{before(&policy.Decision{Reason: "r", Undo: true}), "facts: {history: repeat}, ", "refuses undo under G4", "refused: [G4]"},
		{before(&policy.Decision{Reason: "r", Retry: &policy.Retry{}}), "", "retry cannot be decided before a call", "broken: malformed"},
		{before(&policy.Decision{Reason: "r", Schedule: &policy.Schedule{Queues: []*policy.Queue{{PerSecond: -1}}}}), "", "negative limit", "broken: negative"},
		{probe{decide: func(*policy.Event) *policy.Decision { panic("my words") }}, "", "run_test.go:", "broken: my words"},
		{greedy, "", "cases.yaml:3: cases[0].grants: the module needs the succeed grant", "invalid: succeed grant"},
	} {
		if r := runOne(t, row.p, row.keys+"expect: {waits: []}"); r.Passed || !strings.Contains(r.Failures[0].What, row.says) {
			t.Errorf("want a failure with %q, got\n%s", row.says, r.Text)
		}
		if r := runOne(t, row.p, row.keys+"expect: {"+row.excuse+"}"); !r.Passed {
			t.Errorf("with %s:\n%s", row.excuse, r.Text)
		}
	}
	granted := before(&policy.Decision{Reason: "r", Answer: &policy.Answer{}})
	if r := runOne(t, granted, "call: DeleteVolume, grants: [succeed], expect: {requests: [], code: OK}"); !r.Passed {
		t.Error(r.Text)
	}
}

func TestFactsReachThePolicy(t *testing.T) {
	past := func(e *policy.Event) string {
		p := e.Facts.Past
		return fmt.Sprintf("%s leftover=%t doubt=%t", p.History, p.Leftover, p.InDoubt)
	}
	success := func(e *policy.Event) string {
		p := e.Facts.Past
		return fmt.Sprintf("%s arguments=%t secrets=%t", millis(e.NowMs-p.LastSuccessMs), p.ArgumentsChanged, p.SecretsChanged)
	}
	target := func(e *policy.Event) string {
		m := e.Facts.Target
		return fmt.Sprint(m.GetMounted(), m.GetHealth(), m.GetOptions(), m.GetFsType())
	}
	for _, row := range []struct {
		keys string
		read func(*policy.Event) string
		want string
	}{
		{"facts: {}", past, "FIRST leftover=false doubt=false"},
		{"facts: {history: unknown}", past, "HISTORY_UNKNOWN leftover=false doubt=false"},
		{"call: NodeStageVolume, facts: {history: unknown}", past, "HISTORY_UNKNOWN leftover=false doubt=false"},
		{"call: ControllerPublishVolume, facts: {history: repeat}", past, "REPEAT leftover=false doubt=false"},
		{"facts: {lastAttempt: {code: Internal, leaves: mounted}}", past, "FIRST leftover=true doubt=false"},
		{"facts: {lastAttempt: lost}", past, "FIRST leftover=false doubt=true"},
		{"facts: {lastAttempt: died}", past, "FIRST leftover=false doubt=false"},
		{"facts: {lastSuccess: 3h, now: 2001-02-03T04:05:06Z}", success, "3h0m0s arguments=false secrets=false"},
		{"facts: {lastRequest: {fsType: xfs}}", success, "1m0s arguments=true secrets=false"},
		{"request: {secrets: {k: new}}, facts: {lastRequest: {secrets: {k: old}}}", success, "1m0s arguments=false secrets=true"},
		{"request: {readonly: true, fsType: xfs}, facts: {history: repeat}", target, "true HEALTHY [ro]xfs"},
		{"facts: {target: {state: hung, fsType: nfs, options: [hard]}}", target, "true HUNG [rw hard]nfs"},
		{"call: NodeExpandVolume", target, "true HEALTHY [rw]ext4"},
		{"call: NodeUnpublishVolume, facts: {history: unknown}", target, "true HEALTHY [rw]ext4"},
		{"call: NodeUnpublishVolume, facts: {lastRequest: {fsType: xfs}}", func(e *policy.Event) string { return e.Request.FsType }, "xfs"},
		{"request: {accessType: block}", func(e *policy.Event) string { return fmt.Sprint(e.Facts.Staging.Mounted, e.Facts.Stage.LeftMount) }, "false false"},
		{"call: NodeStageVolume, facts: {history: repeat, livePublishes: /p}", func(e *policy.Event) string { return fmt.Sprint(e.Facts.LivePublishes) }, "[/p]"},
		{`call: ControllerUnpublishVolume, request: {nodeId: ""}`, func(e *policy.Event) string { return e.Facts.Attachments.Entries[0].NodeId }, "node-1"},
		{"facts: {persistentVolume: {claimName: data}}", func(e *policy.Event) string { return e.Facts.PersistentVolume.ClaimName }, "data"},
		{"facts: {now: 2001-02-03T04:05:06Z, random: 7}", func(e *policy.Event) string { return fmt.Sprint(e.Now().UTC(), e.Random) }, "2001-02-03 04:05:06 +0000 UTC 7"},
		{"deadline: 0s", func(e *policy.Event) string { return fmt.Sprint(e.TimeLeftMs) }, "0"},
		{"grants: secrets, request: {secrets: {k: v}}", func(e *policy.Event) string { return e.Request.Secrets["k"] }, "v"},
	} {
		var got []string
		r := runOne(t, probe{decide: func(e *policy.Event) *policy.Decision {
			got = append(got, row.read(e))
			return nil
		}}, row.keys+", expect: {code: OK}")
		if !r.Passed || len(got) != 1 || got[0] != row.want {
			t.Errorf("%s: the policy saw %q, want %q\n%s", row.keys, got, row.want, r.Text)
		}
	}
}

func TestAHistoryThatCannotBeFailsTheCase(t *testing.T) {
	for keys, found := range map[string]string{"facts: {history: first, target: mounted}": "repeat", "seesMounts: false, facts: {history: first}": "unknown"} {
		if r := runOne(t, before(nil), keys+", expect: {code: OK}"); r.Passed || !strings.Contains(r.Text, "finds the history "+found) {
			t.Errorf("%s: got\n%s", keys, r.Text)
		}
	}
}

func TestWaitingTakesNoTimeButCountsAgainstTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, queue := time.Now(), []*policy.Queue{{Key: "q", PerSecond: 0.01}}
		var clock []time.Duration
		r := runOne(t, probe{decide: func(e *policy.Event) *policy.Decision {
			if e.Phase == policy.Phase_BEFORE {
				return &policy.Decision{Reason: "r", Schedule: &policy.Schedule{Queues: queue}}
			}
			clock = append(clock, e.Now().Sub(began), millis(e.TimeLeftMs))
			return &policy.Decision{Reason: "r", Retry: &policy.Retry{DelayMs: 50_000}, Pause: &policy.Pause{Key: "q", ForMs: 30_000}}
		}}, "answers: Internal, expect: {waits: [50s, 50s], refused: limit, code: Internal}")
		if !r.Passed || time.Since(began) != 0 || fmt.Sprint(clock) != "[0s 2m0s 50s 1m10s 1m40s 20s]" {
			t.Errorf("it took %s, and the policy's clock read %s\n%s", time.Since(began), clock, r.Text)
		}
	})
}

func TestTheReportShowsNoSecretAndNoControlCharacter(t *testing.T) {
	file := write(t, `request: {secrets: {key: hunter2-xyz}}, answers: [{code: Internal, message: "bad hunter2-xyz\e[2J\nok"}], expect: {message: other}`)
	results, err := Run(t.Context(), "retry", file, nil)
	if text := results.Text(); err != nil || results.Failed != 1 || strings.Contains(text, "hunter2") || !strings.Contains(text, `\x1b[2J\nok`) {
		t.Errorf("got %v and\n%s", err, text)
	}
}
