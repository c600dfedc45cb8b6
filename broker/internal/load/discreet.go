package load

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// discreet is the log of a module that sees secrets. It passes the host's
// messages and leaves out the module's own words: a line can be written long
// after the call whose secret it holds, so it cannot be scrubbed (G8).
type discreet struct{ slog.Handler }

func (d discreet) Handle(ctx context.Context, r slog.Record) error {
	bare := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	if r.NumAttrs() > 0 {
		bare.AddAttrs(slog.String("withheld", "the module has the secrets grant"))
	}
	return d.Handler.Handle(ctx, bare)
}

// ownWords finds where a host's error begins to quote the module.
var ownWords = regexp.MustCompile(`panic: |its stderr: `)

// unquoted is a module that sees secrets, with its own words left out of its
// failures. They cannot be scrubbed either: stderr may hold the secret of an
// earlier call, and a long panic is cut short in the middle of one.
type unquoted struct{ plugins.Module }

func (u unquoted) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	d, err := u.Module.Decide(ctx, e)
	if err == nil {
		return d, nil
	}
	if at := ownWords.FindStringIndex(err.Error()); at != nil {
		err = fmt.Errorf("%swithheld, since the module has the secrets grant; `csiward policy test` shows it", err.Error()[:at[1]])
	}
	return nil, err
}
