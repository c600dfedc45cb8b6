package load

import (
	"context"
	"log/slog"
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
