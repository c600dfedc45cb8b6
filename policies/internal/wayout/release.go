package wayout

import (
	"cmp"

	"github.com/csiward/csiward/plugins/policy"
)

// ReleaseCommand clears the notes of the event's volume or snapshot, or of the name being created.
func ReleaseCommand(e *policy.Event) string {
	r := e.GetRequest()
	return "csiward release " + quote(cmp.Or(r.GetName(), r.GetSnapshotId(), r.GetVolumeId()))
}

// Release names the command that ends a hold.
func Release(e *policy.Event) string { return "to try again now, run: " + ReleaseCommand(e) }
