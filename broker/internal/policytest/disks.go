package policytest

import (
	"cmp"
	"context"

	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// statedDisks shows the disk of the case's current call. Every device is ready.
type statedDisks struct{ *caseRun }

// At withholds what a real look would: any disk at a path that shows none, and what only a probe finds.
func (s statedDisks) At(_ context.Context, _, _ string, at mounts.PathState, probe bool) (*policy.Disk, bool) {
	disk := cmp.Or(s.driver.disk, s.Facts.Disk).CloneVT()
	if disk == nil || !at.Mounted && at.Content != mounts.DeviceNode {
		return nil, true
	}
	if !probe {
		disk.FilesystemBytes, disk.FilesystemId = 0, ""
	}
	return disk, true
}

func (statedDisks) Ready(string) bool { return true }
