package policytest

import (
	"cmp"
	"context"

	"github.com/csiward/csiward/broker/internal/core/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// statedDisks shows the disk of the case's current call. Every device is ready.
type statedDisks struct{ *caseRun }

func (s statedDisks) At(context.Context, string, string, mounts.PathState, bool) (*policy.Disk, bool) {
	return cmp.Or(s.driver.disk, s.Facts.Disk), true
}

func (statedDisks) Ready(string) bool { return true }
