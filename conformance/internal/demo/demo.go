// Package demo is `csiward demo`: it plays the scenarios, each side in a namespace of its own, and prints what happened.
package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/namespace"
	"github.com/csiward/csiward/conformance/internal/scenario"
	"github.com/csiward/csiward/internal/slice"
)

const trialRole = "trial"

// Result is one scenario with both its outcomes.
type Result struct {
	scenario.Scenario
	Without scenario.Outcome `json:"without"`
	With    scenario.Outcome `json:"with"`
}

// Report is what -o json prints.
type Report struct {
	Scenarios []Result `json:"scenarios"`
}

func (r Result) skipped() bool { return r.With.Verdict == scenario.Skipped }

func (r Result) failed() bool {
	return !r.skipped() && (r.Without.Verdict != scenario.Harm || r.With.Verdict != scenario.Cure)
}

// Main runs the demo, or one of its roles, from a command line.
func Main(ctx context.Context, programs harness.Programs, args []string, stdout, stderr io.Writer) error {
	role, args := harness.RoleOf(args)
	if role != "" && role != trialRole {
		return harness.RunRole(ctx, role, args, stdout, stderr)
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if role == trialRole {
		return playHere(ctx, programs, args, stdout)
	}
	flags := pflag.NewFlagSet("demo", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	output := flags.StringP("output", "o", "text", "")
	if err := flags.Parse(args); errors.Is(err, pflag.ErrHelp) {
		return printHelp(stdout)
	} else if err != nil {
		return fmt.Errorf("%w: see csiward demo --help", err)
	}
	show, known := map[string]func(io.Writer, []Result) error{"text": printTable, "json": printJSON}[strings.ToLower(*output)]
	if !known {
		return fmt.Errorf("unknown output %q: use text or json", *output)
	}
	scenarios, err := choose(flags.Args())
	if err != nil {
		return err
	}
	results, err := playAll(ctx, programs, scenarios)
	if err != nil {
		return err
	}
	if err := show(stdout, results); err != nil {
		return err
	}
	if failed := slice.Filter(results, Result.failed); len(failed) > 0 {
		return fmt.Errorf("%d of %d scenarios failed; for the logs run: csiward demo -o json %s", len(failed), len(results), failed[0].Name)
	}
	return nil
}

// choose returns the scenarios that the words name, by their own name or their policy's, or all for no words.
func choose(words []string) ([]scenario.Scenario, error) {
	names := func(s scenario.Scenario, word string) bool {
		return strings.EqualFold(word, s.Name) || strings.EqualFold(word, s.Policy)
	}
	all := scenario.All()
	for _, word := range words {
		if !slices.ContainsFunc(all, func(s scenario.Scenario) bool { return names(s, word) }) {
			return nil, fmt.Errorf("no scenario or policy is called %q: csiward demo --help lists them", word)
		}
	}
	return slices.DeleteFunc(all, func(s scenario.Scenario) bool {
		return len(words) > 0 && !slices.ContainsFunc(words, func(word string) bool { return names(s, word) })
	}), nil
}

func playAll(ctx context.Context, programs harness.Programs, scenarios []scenario.Scenario) ([]Result, error) {
	results := make([]Result, len(scenarios))
	group, groupCtx := errgroup.WithContext(ctx)
	// Trials mostly wait. The cap keeps them within the 8 loop devices that a container may have.
	group.SetLimit(min(4*runtime.GOMAXPROCS(0), 8))
	// The scenarios that wait longest are listed last, so they start first.
	for i, s := range slices.Backward(scenarios) {
		results[i].Scenario = s
		group.Go(func() error { return play(groupCtx, programs, s, scenario.With, &results[i].With) })
		group.Go(func() error { return play(groupCtx, programs, s, scenario.Without, &results[i].Without) })
	}
	err := group.Wait()
	if ctx.Err() != nil {
		return nil, errors.New("the demo was interrupted")
	}
	return results, err
}

// play fails only if no scenario can be played. Any other trouble is the trial's outcome.
func play(ctx context.Context, programs harness.Programs, s scenario.Scenario, side scenario.Side, outcome *scenario.Outcome) error {
	var stdout, stderr bytes.Buffer
	err := namespace.Run(ctx, programs.Role(trialRole, s.Name, string(side)), &stdout, &stderr)
	if errors.Is(err, namespace.ErrImpossible) {
		return err
	}
	if err == nil {
		err = json.Unmarshal(stdout.Bytes(), outcome)
	}
	if err != nil {
		*outcome = scenario.Outcome{Verdict: scenario.Failed, Text: strings.TrimSpace(err.Error() + " " + stderr.String())}
	}
	return nil
}

func playHere(ctx context.Context, programs harness.Programs, args []string, stdout io.Writer) error {
	if len(args) != 2 {
		return errors.New("a trial needs a scenario and a side")
	}
	scenarios, err := choose(args[:1])
	if err != nil {
		return err
	}
	dir, err := namespace.Enter()
	if err != nil {
		return err
	}
	return json.NewEncoder(stdout).Encode(scenarios[0].Play(ctx, programs, dir, scenario.Side(args[1])))
}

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
	policy := ""
	for _, r := range results {
		if r.Policy != policy {
			policy = r.Policy
			text = fmt.Appendln(text, policy)
		}
		switch {
		case r.skipped():
			text = appendWrapped(text, "  "+r.Name, "skipped: "+r.With.Text)
		case r.failed():
			text = appendWrapped(text, "  "+r.Name, fmt.Sprintf("FAILED without (%s): %s", r.Without.Verdict, r.Without.Text))
			text = appendWrapped(text, "", fmt.Sprintf("with (%s): %s", r.With.Verdict, r.With.Text))
		default:
			text = fmt.Appendf(text, row, "  "+r.Name, r.Without.Text, r.With.Text)
		}
	}
	skipped, failed := len(slice.Filter(results, Result.skipped)), len(slice.Filter(results, Result.failed))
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
