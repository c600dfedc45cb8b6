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
	clear   func(*config.Match)
}

func keysOf(match config.Match) []matchKey {
	var keys []matchKey
	add := func(set int, name string, carried func(*method.Method) bool, unset func(*config.Match)) {
		if set > 0 {
			keys = append(keys, matchKey{name, carried, unset})
		}
	}
	capability := func(m *method.Method) bool { return m.Teardown() || m.Has("volume_capability", "volume_capabilities") }
	add(len(match.VolumeIDs), "volumeIds", func(m *method.Method) bool { return m.Has("volume_id", "source_volume_id") },
		func(m *config.Match) { m.VolumeIDs = nil })
	add(len(match.AccessModes), "accessModes", capability, func(m *config.Match) { m.AccessModes = nil })
	add(len(match.FsTypes), "fsTypes", capability, func(m *config.Match) { m.FsTypes = nil })
	add(len(match.VolumeContext), "volumeContext", func(m *method.Method) bool { return m.Teardown() || m.Has("volume_context") },
		func(m *config.Match) { m.VolumeContext = nil })
	add(len(match.Parameters), "parameters", func(m *method.Method) bool { return m.Has("parameters") },
		func(m *config.Match) { m.Parameters = nil })
	return keys
}

// NeedsRequest reports whether a call of the method must be decoded even if it succeeds: a policy
// is asked before it or about its reply, or has a match that reads more than the volume's ID.
func (c *Chain) NeedsRequest(m *method.Method) bool {
	return slices.ContainsFunc(c.links[m], func(l *Link) bool {
		return len(l.hooks[Before])+len(l.hooks[AfterSuccess]) > 0 ||
			slices.ContainsFunc(keysOf(l.Match), func(key matchKey) bool { return key.name != "volumeIds" })
	})
}
