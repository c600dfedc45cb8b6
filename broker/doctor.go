package broker

import (
	"context"

	"github.com/csiward/csiward/broker/internal/ops/admin"
)

// Doctor reports what is wrong, the worst first, and whether anything is. It asks
// each driver for its name and probes the mounts, so it can take several seconds.
func (a Admin) Doctor(ctx context.Context) (r Report, healthy bool, err error) {
	diagnosis, err := admin.Doctor(ctx, a.dir())
	return Report{diagnosis}, err == nil && len(diagnosis.Findings) == 0, forTerminal(err)
}

// Suggest returns a config, in observe mode, with the policies that would cure what Doctor finds.
func (a Admin) Suggest(ctx context.Context) (string, error) {
	diagnosis, err := admin.Doctor(ctx, a.dir())
	return diagnosis.SuggestedConfig, forTerminal(err)
}
