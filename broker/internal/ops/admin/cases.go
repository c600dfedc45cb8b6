package admin

import (
	"context"
	"errors"

	"github.com/csiward/csiward/broker/internal/state/statedir"
)

const casesPath = "/v1/cases"

// Cases asks the broker of dir for a volume's calls as a cases file.
func Cases(ctx context.Context, dir statedir.Dir, query string) (string, error) {
	if query == "" {
		return "", errors.New("the name is empty; give a volume ID, a pod UID or a path")
	}
	return ask[string](ctx, dir, casesPath, query)
}
