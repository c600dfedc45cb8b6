package demo

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/csiward/csiward/conformance/internal/scenario"
)

// The table is 80 columns wide.
const (
	width = 80
	row   = "%-26s %-26s %s\n"
)

func printJSON(w io.Writer, results []Result) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(Report{Scenarios: results})
}

func printTable(w io.Writer, results []Result) error {
	text := fmt.Appendf(nil, row, "POLICY / FAULT", "WITHOUT THE BROKER", "WITH THE BROKER")
	policy, skipped, failed := "", 0, 0
	for _, r := range results {
		if r.Policy != policy {
			policy = r.Policy
			text = fmt.Appendln(text, policy)
		}
		switch {
		case r.skipped():
			skipped++
			text = appendWrapped(text, "  "+r.Name, "skipped: "+r.With.Text)
		case r.failed():
			failed++
			text = appendWrapped(text, "  "+r.Name, fmt.Sprintf("FAILED without (%s): %s", r.Without.Verdict, r.Without.Text))
			text = appendWrapped(text, "", fmt.Sprintf("with (%s): %s", r.With.Verdict, r.With.Text))
		default:
			text = fmt.Appendf(text, row, "  "+r.Name, r.Without.Text, r.With.Text)
		}
	}
	text = fmt.Appendf(text, "\n%d cured, %d failed, %d skipped. csiward demo --help describes each fault.\n", len(results)-failed-skipped, failed, skipped)
	_, err := w.Write(text)
	return err
}

// appendWrapped adds a row whose second column takes the rest of the width. Control characters become spaces.
func appendWrapped(text []byte, first, rest string) []byte {
	line := fmt.Appendf(nil, "%-26s", first)
	for i, word := range strings.FieldsFunc(rest, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		if i > 0 && len(line)+1+len(word) > width {
			text, line = append(append(text, line...), '\n'), bytes.Repeat([]byte(" "), 26)
		}
		line = append(append(line, ' '), word...)
	}
	return append(append(text, line...), '\n')
}

func printHelp(w io.Writer) error {
	text := []byte(`Usage: csiward demo [-o text|json] [SCENARIO|POLICY]...

Plays each fault against a CSI driver with real mounts, without and with the
broker, in mount namespaces that leave nothing behind. It needs root or user
namespaces, and no cluster. It exits 1 if a fault does not show or is not cured.

Flags:
  -o, --output FORMAT      text (default), or json, which adds each policy's
                           settings and the logs of a failure

Scenarios, by policy:
`)
	policy := ""
	for _, s := range scenario.All() {
		if s.Policy != policy {
			policy = s.Policy
			text = fmt.Appendln(text, policy)
		}
		text = appendWrapped(text, "  "+s.Name, s.Fault)
	}
	_, err := w.Write(text)
	return err
}
