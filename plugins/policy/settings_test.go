package policy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

// reading is a policy that only reads settings.
type reading func(*policy.Settings)

func (r reading) Configure(s *policy.Setup) *policy.Manifest {
	r(s.Settings)
	return nil
}

func (reading) Decide(*policy.Event) *policy.Decision { return nil }

func configure(json string, read reading) *policy.Manifest {
	return policy.Configure(read, &policy.Config{SettingsJson: json, Methods: []string{policy.Probe, policy.DeleteVolume}}, nil)
}

func problems(m *policy.Manifest) []string {
	var lines []string
	for _, p := range m.GetProblems() {
		lines = append(lines, strings.TrimSpace(strings.Join(p.GetPath(), ".")+": "+p.GetMessage()+" "+p.GetWord()))
	}
	return lines
}

func rule(s *policy.Settings) policy.Code {
	if !s.Has("to") {
		s.Problem("", "needs to")
	}
	return s.Code("to", "")
}

// readAs reads the key k with the named getter.
func readAs(getter string, s *policy.Settings) string {
	switch getter {
	case "string":
		return s.String("k", "x", "")
	case "strings":
		return fmt.Sprintf("%q", s.Strings("k", ""))
	case "choice":
		return s.Choice("k", []string{"keep", "succeed"}, "")
	case "bool":
		return fmt.Sprint(s.Bool("k", true, ""))
	case "int":
		return fmt.Sprint(s.Int("k", 3, ""))
	case "number":
		return fmt.Sprint(s.Number("k", 0.5, ""))
	case "duration":
		return fmt.Sprint(s.Duration("k", time.Second, ""))
	case "regexp":
		return fmt.Sprint(s.Regexp("k", ""))
	case "codes":
		return fmt.Sprint(s.Codes("k", []policy.Code{policy.Code_ABORTED}, ""))
	case "methods":
		return fmt.Sprint(s.Methods("k", ""))
	case "object":
		return fmt.Sprint(policy.Object(s, "k", "", rule))
	default:
		return fmt.Sprint(policy.Objects(s, "k", "", rule))
	}
}

func TestAValueIsReadOrGivesTheDefaultAndAProblem(t *testing.T) {
	for _, c := range []struct{ getter, json, want, problem string }{
		{"string", `null`, "x", ""},
		{"string", `""`, "", ""},
		{"string", `1.10`, "1.10", ""},
		{"string", `"[a]\u00e9"`, "[a]é", ""},
		{"string", `["a"]`, "x", "k: must be a single value"},
		{"strings", `"a,b"`, `["a,b"]`, ""},
		{"strings", `["a", null, 2]`, `["a" "2"]`, "k.1: must be a single value"},
		{"choice", `"SUCCEED"`, "succeed", ""},
		{"choice", `"win"`, "keep", "k: unknown value win"},
		{"bool", `"Off"`, "false", ""},
		{"bool", `0`, "true", `k: "0" is not a boolean`},
		{"int", `"4"`, "4", ""},
		{"int", `1e3`, "1000", ""},
		{"int", `2147483647`, "2147483647", ""},
		{"int", `2147483648`, "3", `k: "2147483648" is not a whole number`},
		{"int", `1.5`, "3", `k: "1.5" is not a whole number`},
		{"number", `0`, "0", ""},
		{"number", `-1`, "0.5", `k: "-1" is not a number of 0 or more`},
		{"number", `"NaN"`, "0.5", `k: "NaN" is not a number`},
		{"duration", `"1H 30m"`, "1h30m0s", ""},
		{"duration", `0`, "0s", ""},
		{"duration", `30`, "1s", `k: "30" is not a duration; write a number and a unit`},
		{"duration", `"-1s"`, "1s", `k: "-1s" is not a duration`},
		{"regexp", `"a\\.b"`, `a\.b`, ""},
		{"regexp", `"("`, "<nil>", "k: error parsing regexp"},
		{"codes", `null`, "[ABORTED]", ""},
		{"codes", `[]`, "[]", ""},
		{"codes", `["not-found", 14]`, "[NOT_FOUND UNAVAILABLE]", ""},
		{"codes", `["OK"]`, "[]", "k.0: OK is not an error"},
		{"codes", `"nope"`, "[]", "k: unknown code nope"},
		{"methods", `"delete_volume"`, "[DeleteVolume]", ""},
		{"methods", `["Probe", "Prob"]`, "[Probe]", "k.1: unknown method Prob"},
		{"object", `null`, "OK", ""},
		{"object", `{"To": 5}`, "NOT_FOUND", ""},
		{"object", `{}`, "OK", "k: needs to"},
		{"object", `{"to": 5, "too": 1}`, "NOT_FOUND", "k.too: unknown setting too"},
		{"objects", `{"to": 5}`, "[NOT_FOUND]", ""},
		{"objects", `[{"to": 5}, {"to": "x"}]`, "[NOT_FOUND OK]", "k.1.to: unknown code x"},
	} {
		var got string
		found := problems(configure(`{"k": `+c.json+`}`, func(s *policy.Settings) { got = readAs(c.getter, s) }))
		if got != c.want || len(found) != min(len(c.problem), 1) || !strings.HasPrefix(strings.Join(found, ""), c.problem) {
			t.Errorf("%s %s: got %s and %q, want %s and %q", c.getter, c.json, got, found, c.want, c.problem)
		}
	}
}

func TestProblemsWithKeysComeAllAtOnceAndOnceEach(t *testing.T) {
	read := func(s *policy.Settings) {
		if s.Int("maxTries", 0, "") == 0 && s.Has("maxTries") {
			s.Problem("maxTries", "must not be 0")
		}
	}
	for json, want := range map[string][]string{
		``:                               nil,
		`null`:                           nil,
		`{"MAX_TRIES": 2}`:               nil,
		`{"max-tries": 0}`:               {"max-tries: must not be 0"},
		`{"maxTries": []}`:               {"maxTries: must be a single value, not a list, a mapping or nothing"},
		`{"maxTries": 1, "maxtries": 2}`: {"maxtries: is set twice in different spellings; remove one"},
		`{"b": 1, "a": null}`:            {"a: unknown setting a", "b: unknown setting b"},
		`[1]`:                            {": must be a mapping of keys to values"},
	} {
		if got := problems(configure(json, read)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", json, got, want)
		}
	}
	if got := problems(configure(`{"a": 1}`, func(*policy.Settings) {})); !slices.Equal(got, []string{"a: this policy has no settings; remove it"}) {
		t.Errorf("got %q", got)
	}
	if got := configure(`{"a": 1}`, read).GetProblems()[0].GetValid(); !slices.Equal(got, []string{"maxTries"}) {
		t.Errorf("the valid keys are %q", got)
	}
}

func TestAListOfTyposIsNotAlsoBlamedForBeingEmpty(t *testing.T) {
	read := func(s *policy.Settings) {
		if !slices.Contains(s.Codes("codes", nil, ""), policy.Code_ABORTED) {
			s.Problem("codes", "lacks ABORTED")
		}
	}
	for json, want := range map[string][]string{
		`{"codes": []}`:             {"codes: lacks ABORTED"},
		`{"codes": "Abort"}`:        {"codes: unknown code Abort"},
		`{"Codes": ["Abort"]}`:      {"Codes.0: unknown code Abort"},
		`{"codes": ["Abort", "x"]}`: {"codes.0: unknown code Abort", "codes.1: unknown code x"},
		`{"codes": [5, "x"]}`:       {"codes.1: unknown code x", "codes: lacks ABORTED"},
	} {
		if got := problems(configure(json, read)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", json, got, want)
		}
	}
}

func TestSettingsAreDescribedThoughNoneIsSet(t *testing.T) {
	m := configure("", func(s *policy.Settings) {
		s.Duration("maxStale", 10*time.Minute, "how long")
		s.Int("max", 0, "how many")
		s.Codes("codes", []policy.Code{policy.Code_UNAVAILABLE, policy.Code_ABORTED}, "which")
		s.Choice("block", []string{"allow", "reject"}, "whether")
		policy.Objects(s, "rules", "each", rule)
	})
	want := &policy.Manifest{Settings: []*policy.Setting{
		{Key: "maxStale", Type: "duration", Default: "10m", Help: "how long"},
		{Key: "max", Type: "int", Help: "how many"},
		{Key: "codes", Type: "code", List: true, Default: "[UNAVAILABLE, ABORTED]", Help: "which"},
		{Key: "block", Type: "string", Default: "allow", Help: "whether", Choices: []string{"allow", "reject"}},
		{Key: "rules", Type: "object", List: true, Help: "each", Fields: []*policy.Setting{{Key: "to", Type: "code"}}},
	}}
	gotBytes, _ := m.MarshalVT()
	if wantBytes, _ := want.MarshalVT(); !slices.Equal(gotBytes, wantBytes) {
		t.Errorf("got  %q\nwant %q", gotBytes, wantBytes)
	}
}
