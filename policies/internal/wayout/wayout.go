// Package wayout words the command that lifts a refusal which no setting lifts.
package wayout

import (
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
