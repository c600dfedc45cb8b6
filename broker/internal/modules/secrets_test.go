package modules

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

func TestG8AModuleThatSeesSecretsIsNotQuoted(t *testing.T) {
	for name, write := range map[string]func(*slog.Logger){
		"attribute":  func(l *slog.Logger) { l.Info("module log", "line", "hunter2") },
		"With":       func(l *slog.Logger) { l.With("line", "hunter2").Info("module log") },
		"after With": func(l *slog.Logger) { l.With("stream", "stderr").Info("module log", "line", "hunter2") },
		"WithGroup":  func(l *slog.Logger) { l.WithGroup("module").Info("module log", "line", "hunter2") },
	} {
		for _, secrets := range []bool{false, true} {
			var out strings.Builder
			write(NewPool("", slog.New(slog.NewTextHandler(&out, nil))).logFor(moduleKey{name: "mine", secrets: secrets}))
			got := out.String()
			if strings.Contains(got, "hunter2") == secrets || strings.Contains(got, "withheld") != secrets || !strings.Contains(got, "policy=mine") {
				t.Errorf("%s: with the grant %v the log is %s", name, secrets, got)
			}
		}
	}
}

type failingModule struct {
	plugins.Module
	err error
}

func (m failingModule) Decide(context.Context, *policy.Event) (*policy.Decision, error) {
	return nil, m.err
}

func TestG8AFailureEndsWhereItQuotesTheModule(t *testing.T) {
	const withheld = "withheld, since the module has the secrets grant; `csiward policy test` shows it"
	for want, failure := range map[string]error{
		"timed out":                     errors.New("timed out"),
		withheld:                        &plugins.QuotedError{Quote: "hunter2"},
		"died; its stderr: " + withheld: fmt.Errorf("died; %w", &plugins.QuotedError{Label: "its stderr: ", Quote: "hunter2"}),
	} {
		if _, err := (redactingModule{failingModule{err: failure}}).Decide(t.Context(), nil); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
