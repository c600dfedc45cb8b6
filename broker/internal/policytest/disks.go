package policytest

import (
	"cmp"

	"github.com/csiward/csiward/broker/internal/core/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// statedDisks shows the disk of the case's current call. Every device is ready.
type statedDisks struct{ *caseRun }

func (s statedDisks) At(string, string, mounts.PathState) *policy.Disk {
	return cmp.Or(s.driver.disk, s.Facts.Disk)
}

func (statedDisks) Ready(string) bool { return true }
