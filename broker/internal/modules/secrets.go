package modules

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// redactingHandler is the log of a module with the secrets grant. It keeps each
// message, which is the host's, and drops all attributes, which may quote the
// module. Scrubbing them would not do: a line can be written long after the
// call whose secret it holds (G8).
type redactingHandler struct {
	next         slog.Handler
	droppedAttrs bool
}

func (h redactingHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h redactingHandler) WithAttrs([]slog.Attr) slog.Handler {
	return redactingHandler{next: h.next, droppedAttrs: true}
}

func (h redactingHandler) WithGroup(string) slog.Handler { return h }

func (h redactingHandler) Handle(ctx context.Context, r slog.Record) error {
	bare := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	if h.droppedAttrs || r.NumAttrs() > 0 {
		bare.AddAttrs(slog.String("withheld", "the module has the secrets grant"))
	}
	return h.next.Handle(ctx, bare)
}

// redactingModule ends each error of a module with the secrets grant where it
// begins to quote the module. Scrubbing would not do here either: stderr may
// hold the secret of an earlier call, and a long panic may be cut inside one.
type redactingModule struct{ plugins.Module }

func (m redactingModule) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	d, err := m.Module.Decide(ctx, e)
	if quoted, ok := errors.AsType[*plugins.QuotedError](err); ok {
		before, _, _ := strings.Cut(err.Error(), quoted.Error())
		return nil, fmt.Errorf("%s%swithheld, since the module has the secrets grant; `csiward policy test` shows it", before, quoted.Label)
	}
	return d, err
}
