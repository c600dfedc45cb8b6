package admin

import (
	"context"

	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/statedir"
)

const doctorPath = "/v1/doctor"

// Doctor has the broker of dir examine itself, its drivers and their mounts.
func Doctor(ctx context.Context, dir statedir.Dir) (report.Diagnosis, error) {
	return ask[report.Diagnosis](ctx, dir, doctorPath, struct{}{})
}
