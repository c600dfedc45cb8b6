package rehearsal

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// story is what happened, a line a step. A program logs from other goroutines.
type story struct {
	mu    sync.Mutex
	lines []string
}

func (s *story) add(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

func (s *story) take() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	lines := append([]string{}, s.lines...)
	s.lines = nil
	return lines
}

// logLines puts a module's log into the story.
type logLines struct{ story *story }

func (logLines) Enabled(context.Context, slog.Level) bool { return true }
func (l logLines) WithAttrs([]slog.Attr) slog.Handler     { return l }
func (l logLines) WithGroup(string) slog.Handler          { return l }

func (l logLines) Handle(_ context.Context, r slog.Record) error {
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
	l.story.add("%s", line)
	return nil
}

// A scene is the core's observer.

func (s *scene) Begin(trace.Call) trace.Operation { return s }
func (*scene) Enter(trace.State)                  {}
func (*scene) End(policy.Code, string)            {}

func (s *scene) Step(step trace.Step) {
	if !s.policy.awake {
		return
	}
	s.policy.steps = append(s.policy.steps, step)
	switch step.Kind {
	case trace.Sent:
		s.story.add("the driver %s", sentText(step))
	case trace.Decided:
		s.story.add("the policy decides %s: %s", step.Action, step.Reason)
	case trace.Refused:
		s.story.add("%s", refusalText(step))
	case trace.Broke:
		s.story.add("the policy breaks: %s", step.Reason)
	case trace.Enforced:
		s.story.add("the broker keeps %s: %s", guarantee(step.Guarantee), step.Reason)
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

func (s *scene) tellEnd(result wire.Result) {
	switch {
	case s.policy.asked.events > 0:
	case call.Decode(s.Method, encode(s.Request)) == nil:
		s.story.add("the policy is not asked: the request lacks a field that the CSI spec requires")
	default:
		s.story.add("the policy is not asked: none of its hooks fits this call and its outcome")
	}
	s.story.add("the caller gets %s", codeText(result.Code(), call.SecretsOf(s.Method, encode(s.Request)).Scrub(result.Status.Message())))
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
