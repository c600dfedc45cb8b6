package admin

import (
	"context"
	"errors"

	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/statedir"
)

const releasePath = "/v1/release"

// Release names the notes to clear. An empty policy stands for all.
type Release struct {
	Volume string `json:"volume"`
	Policy string `json:"policy,omitempty"`
}

// Send has the broker of dir clear the notes.
func (r Release) Send(ctx context.Context, dir statedir.Dir) (report.Release, error) {
	if r.Volume == "" {
		return report.Release{}, errors.New("the volume is empty; give its ID, or the name under which it is being created")
	}
	return ask[report.Release](ctx, dir, releasePath, r)
}
