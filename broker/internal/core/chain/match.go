package chain

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/wildcard"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// matches holds every key but methods against the request. What the request
// lacks matches nothing, not even *.
func matches(m config.Match, r *policy.Request) bool {
	return matchText(m.VolumeIDs, r.VolumeId) &&
		(len(m.AccessModes) == 0 || slices.Contains(m.AccessModes, r.AccessMode)) &&
		matchText(m.FsTypes, r.FsType) &&
		matchKeys(m.VolumeContext, r.VolumeContext) &&
		matchKeys(m.Parameters, r.Parameters)
}

func matchText(patterns []string, text string) bool {
	if text == "" {
		return len(patterns) == 0 || slices.Contains(patterns, "")
	}
	return len(patterns) == 0 || wildcard.Any(patterns, text)
}

func matchKeys(wanted map[string][]string, values map[string]string) bool {
	for key, patterns := range wanted {
		if value, ok := values[key]; !ok || !wildcard.Any(patterns, value) {
			return false
		}
	}
	return true
}

// matchKey is a key of match that is set, and the methods whose requests or
// records can carry it.
type matchKey struct {
	name    string
	carried func(*method.Method) bool
}

func keysOf(match config.Match) []matchKey {
	var keys []matchKey
	add := func(set int, name string, carried func(*method.Method) bool) {
		if set > 0 {
			keys = append(keys, matchKey{name, carried})
		}
	}
	capability := func(m *method.Method) bool { return m.Teardown() || m.Has("volume_capability", "volume_capabilities") }
	add(len(match.VolumeIDs), "volumeIds", func(m *method.Method) bool { return m.Has("volume_id", "source_volume_id") })
	add(len(match.AccessModes), "accessModes", capability)
	add(len(match.FsTypes), "fsTypes", capability)
	add(len(match.VolumeContext), "volumeContext", func(m *method.Method) bool { return m.Teardown() || m.Has("volume_context") })
	add(len(match.Parameters), "parameters", func(m *method.Method) bool { return m.Has("parameters") })
	return keys
}
