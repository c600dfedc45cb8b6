// Package wayout words the command that lifts a refusal which no setting lifts.
package wayout

import (
	"cmp"
	"strings"

	"github.com/csiward/csiward/plugins/policy"
)

const safeInShell = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:@"

// Bypass names the command that takes the policies off the event's volume.
func Bypass(e *policy.Event) string {
	return "to let it through anyway, run: csiward bypass on --volume " + quote(e.GetRequest().GetVolumeId())
}

func quote(id string) string {
	if strings.Trim(id, safeInShell) != "" {
		id = "'" + strings.ReplaceAll(id, "'", `'\''`) + "'"
	}
	return id
}

// ReleaseCommand clears the notes of the event's volume or snapshot, or of the name being created.
func ReleaseCommand(e *policy.Event) string {
	r := e.GetRequest()
	return "csiward release " + quote(cmp.Or(r.GetName(), r.GetSnapshotId(), r.GetVolumeId()))
}

// Release names the command that ends a hold.
func Release(e *policy.Event) string { return "to try again now, run: " + ReleaseCommand(e) }
