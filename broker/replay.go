package broker

import (
	"context"

	"github.com/csiward/csiward/broker/internal/ops/admin"
)

// Cases returns the remembered calls of the volumes that [Admin.Explain] finds,
// as the text of a file for [Cases]. It holds no secret, and expects what happened.
func (a Admin) Cases(ctx context.Context, query string) (string, error) {
	text, err := admin.Cases(ctx, a.dir(), query)
	return text, forTerminal(err)
}
