package broker

import (
	"context"

	"github.com/csiward/csiward/broker/internal/ops/admin"
)

// Release clears the notes that a policy, or with "" every policy, keeps for a
// volume or snapshot. That is named by its ID, by the name under which it was
// created, or by a PV's name if the broker watches PVs.
func (a Admin) Release(ctx context.Context, volume, policy string) (Report, error) {
	result, err := admin.Release{Volume: volume, Policy: policy}.Send(ctx, a.dir())
	return Report{result}, forTerminal(err)
}
