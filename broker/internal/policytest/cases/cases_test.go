package cases_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
)

func read(t *testing.T, text string) ([]*cases.Case, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "cases.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return cases.Read(file)
}

const valid = `call: NodePublishVolume
cases:
  - name: one
    request: {fsType: xfs}
    facts: {history: first}
    answers: [Internal]
    expect: {code: OK}
`

func TestEachMistakeHasItsLineAndFix(t *testing.T) {
	if _, err := read(t, valid); err != nil {
		t.Fatal(err)
	}
	for _, row := range []struct{ old, new, where, fix string }{
		{valid, "", ":1: ", "has no cases"},
		{valid, "cases: []", ":1: cases", "has no cases"},
		{valid, "- name: one", ":1: ", "write cases: on a line above"},
		{valid, "cases: [one]", ":1: cases[0]", "is not a case"},
		{valid, valid + "  - {name: one, expect: {code: OK}}", ":8: cases[1].name", "already names the case on line 3"},
		{"name: one", `name: " "`, ":3: cases[0]", "has no name"},
		{"call: NodePublishVolume", "", ":3: cases[0]", "has no call"},
		{"NodePublishVolume", "NodePublish", ":1: call", `did you mean "NodePublishVolume"`},
		{"cases:", "grants: [root]\ncases:", ":2: grants[0]", "use one of secrets, succeed, nodeId"},
		{"cases:", "timeout: 0s\ncases:", ":2: timeout", "leaves a decision no time"},
		{"cases:", "driver: {nodeCapabilities: [STAGE_UNSTAGE]}\ncases:", ":2: driver.nodeCapabilities[0]", `"STAGE_UNSTAGE_VOLUME"`},
		{"fsType: xfs", "fsTyp: xfs", ":4: cases[0].request.fsTyp", `did you mean "fsType"`},
		{"fsType: xfs", "fsType: xfs, accessType: block", ":4: cases[0].request.fsType", "a block volume has no fsType"},
		{"fsType: xfs", "accessMode: ReadOnlyMany", ":4: cases[0].request.accessMode", "MULTI_NODE_READER_ONLY"},
		{"fsType: xfs", "readonly: maybe", ":4: cases[0].request.readonly", "write true or false"},
		{"fsType: xfs", "volumeCapability: {block: {}, mount: {}}", ":4: cases[0].request.volumeCapability.mount", "stands beside block"},
		{"fsType: xfs", "stagingPath: /a, stagingTargetPath: /b", ":4: cases[0].request.stagingPath", "keep one"},
		{"history: first", "history: first, lastSuccess: 1m", ":5: cases[0].facts.history", "describe a repeat"},
		{"history: first", "lastSuccess: never, pinned: {readonly: true}", ":5: cases[0].facts.pinned", "lastSuccess is never"},
		{"history: first", "lastRequest: {volumeId: other}", ":5: cases[0].facts.lastRequest.volumeId", "another volume"},
		{"history: first", "target: mountd", ":5: cases[0].facts.target", `did you mean "mounted"`},
		{"history: first", "livePublishes: [pod]", ":5: cases[0].facts.livePublishes[0]", "start it with /"},
		{"history: first", "now: monday", ":5: cases[0].facts.now", "2026-01-31T08:00:00Z"},
		{"NodePublishVolume", "CreateVolume", ":5: cases[0].facts.history", "not of CreateVolume"},
		{"NodePublishVolume", "ControllerPublishVolume", ":5: cases[0].facts.history", "only a stage or a publish can be first"},
		{"[Internal]", "[lsot]", ":6: cases[0].answers[0]", `did you mean "lost"`},
		{"[Internal]", "[{code: OK, delivery: lost}]", ":6: cases[0].answers[0].code", "cannot be OK"},
		{"[Internal]", "[{message: busy}]", ":6: cases[0].answers[0].message", "add its code"},
		{"[Internal]", "[{code: Internal, reply: {}}]", ":6: cases[0].answers[0].reply", "an error has no reply"},
		{"[Internal]", "[{delivery: unsent, leaves: mounted}]", ":6: cases[0].answers[0].leaves", "once sent"},
		{"[Internal]", "[{to: DeleteVolume}]", ":6: cases[0].answers[0].to", "never sends DeleteVolume"},
		{"    expect: {code: OK}\n", "", ":3: cases[0]", "expects nothing"},
		{"{code: OK}", "{}", ":7: cases[0].expect", "expects nothing"},
		{"code: OK", "code: ", ":7: cases[0].expect.code", "has no value"},
		{"code: OK", "requests: ", ":7: cases[0].expect.requests", "write [] for none"},
		{"code: OK", `message: ""`, ":7: cases[0].expect.message", "every text holds that"},
		{"code: OK", "requests: [2]", ":7: cases[0].expect.requests[0]", "write unchanged"},
		{"code: OK", "refused: [G66]", ":7: cases[0].expect.refused[0]", `did you mean "G6"`},
	} {
		_, err := read(t, strings.Replace(valid, row.old, row.new, 1))
		if err == nil || strings.Contains(err.Error(), "\n") || !strings.Contains(err.Error(), "cases.yaml"+row.where) || !strings.Contains(err.Error(), row.fix) {
			t.Errorf("with %q: got %v\nwant one problem, at %s, with %q", row.new, err, row.where, row.fix)
		}
	}
}

func TestACaseThatCannotLoadExpectsNothingElse(t *testing.T) {
	_, err := read(t, "cases: [{name: one, expect: {invalid: bad, code: OK}}]")
	if err == nil || !strings.Contains(err.Error(), "expect.code: has no use beside invalid") {
		t.Errorf("got %v", err)
	}
}

func TestASharedMistakeIsToldOnce(t *testing.T) {
	_, err := read(t, "seesMounts: perhaps\n"+valid+"  - {name: two, expect: {code: OK}}")
	if err == nil || strings.Count(err.Error(), "perhaps") != 1 {
		t.Errorf("got %v", err)
	}
}

func TestEveryMethodsDefaultRequestReachesAPolicy(t *testing.T) {
	for _, m := range method.All() {
		all, err := read(t, "cases: [{name: one, call: "+m.Name+", expect: {code: OK}}]")
		if err != nil {
			t.Fatal(err)
		}
		if body, err := proto.Marshal(all[0].Request); err != nil || call.Decode(m, body) == nil {
			t.Errorf("the default %s lacks a required field: %v", m.Name, all[0].Request)
		}
	}
}

func TestOtherSpellingsReadTheSame(t *testing.T) {
	want, err := read(t, valid)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(valid, "\n", "\r\n"),
		strings.NewReplacer("NodePublishVolume", "node_publish_volume", "fsType", "FS_TYPE", "Internal", "13", "expect", "Expect").Replace(valid),
		strings.NewReplacer("[Internal]", "internal", "fsType: xfs", "volume_capability: {mount: {fs_type: xfs}}").Replace(valid),
	} {
		got, err := read(t, text)
		if err != nil || !proto.Equal(got[0].Request, want[0].Request) || !reflect.DeepEqual(got[0].Answers[0], want[0].Answers[0]) || got[0].Line != want[0].Line {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}
