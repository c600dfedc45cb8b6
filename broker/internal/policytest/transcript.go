package policytest

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// transcript is what happened, a line a step. A program logs from other goroutines.
type transcript struct {
	mu    sync.Mutex
	lines []string
}

func (s *transcript) add(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

func (s *transcript) take() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	lines := append([]string{}, s.lines...)
	s.lines = nil
	return lines
}

// A transcript is also the handler of a module's log.

func (*transcript) Enabled(context.Context, slog.Level) bool { return true }
func (s *transcript) WithAttrs([]slog.Attr) slog.Handler     { return s }
func (s *transcript) WithGroup(string) slog.Handler          { return s }

func (s *transcript) Handle(_ context.Context, r slog.Record) error {
	line := r.Message
	r.Attrs(func(a slog.Attr) bool {
		switch a.Key {
		case "line":
			line = "the policy logs: " + a.Value.String()
		case "error":
			line += ": " + a.Value.String()
		}
		return a.Key != "line"
	})
	s.add("%s", line)
	return nil
}

// A caseRun is the core's observer.

func (s *caseRun) Begin(trace.Call) trace.Operation { return s }
func (*caseRun) Enter(trace.State)                  {}
func (*caseRun) End(policy.Code, string)            {}

func (s *caseRun) Step(step trace.Step) {
	if !s.enabled {
		return
	}
	if !step.Late { // a replay cannot expect what came after the call
		s.got.steps = append(s.got.steps, step)
	}
	who := "the policy"
	if s.named {
		who = step.Policy
	}
	if step.Observed {
		who += ", which only observes,"
	}
	switch step.Kind {
	case trace.Sent:
		s.transcript.add("the driver %s", sentText(step))
	case trace.Decided:
		s.transcript.add("%s decides %s: %s", who, step.Action, step.Reason)
	case trace.Refused:
		s.transcript.add("%s", refusalText(step))
	case trace.Broke:
		s.transcript.add("%s breaks: %s", who, step.Reason)
	case trace.Counted:
		s.transcript.add("%s counts %s", who, step.Action)
	case trace.Enforced:
		s.transcript.add("the broker keeps %s: %s", guarantee(step.Guarantee), step.Reason)
	}
}

func sentText(step trace.Step) string {
	what := step.Method
	if step.Action != "attempt" {
		what += " (" + step.Action + ")"
	}
	switch step.Delivery {
	case policy.Delivery_UNSENT:
		return "is away, and does not get " + what
	case policy.Delivery_LOST:
		return "gets " + what + " and never answers"
	default:
		return "gets " + what + " and answers " + codeText(step.Code, step.Message)
	}
}

func (s *caseRun) logEnd(result wire.Result) {
	switch {
	case s.got.events > 0:
	case s.named:
		s.transcript.add("no policy is asked about this call")
	case s.Decoded() == nil:
		s.transcript.add("the policy is not asked: the request lacks a field that the CSI spec requires")
	default:
		s.transcript.add("the policy is not asked: none of its hooks fits this call and its outcome")
	}
	s.transcript.add("the caller gets %s", codeText(result.Code(), call.SecretsOf(s.Method, encode(s.Request)).Scrub(result.Status.Message())))
}

func codeText(code policy.Code, message string) string {
	if message == "" {
		return code.String()
	}
	return code.String() + ": " + message
}

func refusalText(step trace.Step) string {
	return fmt.Sprintf("the broker refuses %s under %s: %s", step.Action, guarantee(step.Guarantee), step.Reason)
}

func guarantee(id string) string {
	title, known := map[string]string{
		"G2": "ordered", "G3": "honest codes", "G4": "undo only what this operation made", "G5": "no invented success",
		"G6": "edits are few, and read-only only tightens", "G7": "detach only what was asked", "G8": "secrets stay put",
	}[id]
	if !known {
		return id
	}
	return id + " (" + title + ")"
}
