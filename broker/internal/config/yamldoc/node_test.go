package yamldoc_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
)

type getter func(*yamldoc.Node) string

func get[T any](read func(*yamldoc.Node) (T, bool)) getter {
	return func(n *yamldoc.Node) string {
		value, _ := read(n)
		return fmt.Sprint(value)
	}
}

func TestGetters(t *testing.T) {
	var (
		text, boolean, duration = get((*yamldoc.Node).Text), get((*yamldoc.Node).Bool), get((*yamldoc.Node).Duration)
		whole, number           = get((*yamldoc.Node).Int), get((*yamldoc.Node).Number)
		word                    = get(func(n *yamldoc.Node) (string, bool) { return n.Word("code", "NOT_FOUND", "ABORTED") })
		items                   = func(n *yamldoc.Node) string { return fmt.Sprint(len(n.Items())) }
		fields                  = func(n *yamldoc.Node) string { return n.Fields("onError", "mode")["onError"].JSON() }
	)
	for _, row := range []struct {
		read                getter
		yaml, want, problem string
	}{
		{text, "0123", "0123", ""},
		{text, "", "", "a: has no value"},
		{text, "[x]", "", "a: is a list"},
		{text, "{x: y}", "", "a: is a mapping"},
		{boolean, `"True"`, "true", ""},
		{boolean, "OFF", "false", ""},
		{boolean, "maybe", "false", `a: "maybe" is not a boolean`},
		{whole, `" 010"`, "10", ""},
		{whole, "1e+06", "1000000", ""},
		{whole, "1.5", "0", `a: "1.5" is not a whole number`},
		{number, "'0.5'", "0.5", ""},
		{number, "NaN", "0", `a: "NaN" is not a number`},
		{duration, "1M 30 S", "1m30s", ""},
		{duration, "30", "0s", `a: "30" is not a duration`},
		{duration, "-1s", "0s", `a: "-1s" is not a duration`},
		{word, "not-Found", "NOT_FOUND", ""},
		{word, "abroted", "", `a: unknown code "abroted"; did you mean "ABORTED"?`},
		{word, "xyz", "", `a: unknown code "xyz"; use one of NOT_FOUND, ABORTED`},
		{items, "x", "1", ""},
		{items, "'x, y'", "1", ""},
		{items, "[x, y]", "2", ""},
		{items, "", "0", ""},
		{items, "x, y", "0", `a: "x, y" may be one value or several`},
		{fields, "{ON_ERROR: x}", `"x"`, ""},
		{fields, "{onError: x, onerror: y}", `"x"`, "a.onerror: is already set on line 1"},
		{fields, "{mdoe: x}", "null", `a.mdoe: unknown key "mdoe"; did you mean "mode"?`},
		{fields, "mode:x", "null", `a: "mode:x" is not a mapping`},
		{fields, "[x]", "null", "a: is a list, not a mapping"},
	} {
		t.Run(row.yaml, func(t *testing.T) {
			doc := parse(t, "a: "+row.yaml)
			if row.read(doc.Root.Get("absent")); doc.Err() != nil {
				t.Fatalf("an absent key gave %v", doc.Err())
			}
			if got := row.read(doc.Root.Get("a")); got != row.want {
				t.Errorf("got %q, want %q", got, row.want)
			}
			if row.problem != "" {
				wantProblem(t, doc, "f.yaml:1: "+row.problem)
			} else if err := doc.Err(); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestJSONNeverAltersAScalar(t *testing.T) {
	for _, literal := range []string{"4", "-4", "0.5", "true", "false", "null", `"4"`, `"true"`, `"null"`} {
		if got := parse(t, "["+literal+"]").Root.JSON(); got != "["+literal+"]" {
			t.Errorf("%s became %s", literal, got)
		}
	}
	for _, text := range strings.Fields("0123 1e3 1.10 1.0 0x1F 0o7 +1 -0 1_000 .5 .inf NaN True no 2024-01-02 12:30 9007199254740993") {
		if got, want := parse(t, "- "+text).Root.JSON(), `["`+text+`"]`; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestLocate(t *testing.T) {
	doc := parse(t, "Rules:\n  - to: a\n  - to: b\none:\n  to: c\n")
	for path, want := range map[string]string{
		"rules 1 to":   "f.yaml:3: Rules[1].to: m",
		"rules 1 from": "f.yaml:3: Rules[1].from: m",
		"rules 7":      "f.yaml:1: Rules.7: m",
		"one 0 to":     "f.yaml:5: one.to: m",
	} {
		if got := doc.Root.Locate(strings.Fields(path), "m").String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if got, want := doc.Flag("--x", "1").Locate([]string{"a", "b"}, "m").String(), "--x: a.b: m"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTextStaysTextOnATerminal(t *testing.T) {
	p := yamldoc.Problem{File: "a\nb", Line: 2, Key: "\x1b[2J", Message: "é\u202e\xff"}
	if got, want := p.String(), `a\nb:2: \x1b[2J: é\u202e\xff`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := yamldoc.Quote(strings.Repeat("é", 1000)); got != `"`+strings.Repeat("é", 39)+"…"+strings.Repeat("é", 39)+`"` {
		t.Errorf("long text came out as %s", got)
	}
}
