package telemetry

import (
	"context"
	"log/slog"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/plugins/policy"
)

// Failed logs the first failure of a method for a volume. Its repeats are logged from -v=2 on.
func (o *Observer) Failed(c trace.Call, code policy.Code, message string) {
	line := describe(c).with("code", code.String()).with("error", message)
	o.log.LogAttrs(context.Background(), slog.LevelWarn, "call failed", line...)
}

// Recovered logs the success that ends such failures.
func (o *Observer) Recovered(c trace.Call, failures int) {
	o.log.LogAttrs(context.Background(), slog.LevelInfo, "call works again", append(describe(c), slog.Int("failures", failures))...)
}
