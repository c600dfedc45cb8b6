package serve

import (
	"cmp"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/bypass"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/operation"
	"github.com/csiward/csiward/broker/internal/report"
	"github.com/csiward/csiward/broker/internal/story"
)

// Explain gathers what every driver's history and journal hold of a volume ID,
// a PV's name, a pod UID or a path.
func (b *broker) Explain(query string) report.Explanation {
	e := report.Explanation{Query: query, Started: b.started, Volumes: []report.Volume{}}
	for _, d := range b.allDrivers() {
		e.Volumes = append(e.Volumes, d.explain(query)...)
	}
	e.Now = time.Now()
	return e
}

func (d *driver) explain(query string) []report.Volume {
	d.mu.Lock()
	core, cluster, name, bypassAll := d.core, d.cluster, d.key, d.setup.bypassAll
	d.mu.Unlock()
	if core == nil {
		return nil
	}
	query = cmp.Or(cluster.VolumeID(query), query)
	// The journal also knows the volumes that have had no call since a restart.
	stories, named := d.history.Explain(query), core.Records(query)
	for _, r := range named {
		if !slices.ContainsFunc(stories, func(s story.Story) bool { return s.Volume == r.VolumeID }) {
			stories = append(stories, story.Story{Volume: r.VolumeID, Calls: []story.Entry{}, Running: []story.Running{}})
		}
	}
	volumes := make([]report.Volume, len(stories))
	for i, s := range stories {
		volumes[i] = report.Volume{Driver: name, Story: s, Records: []operation.Record{}, BypassAll: bypassAll}
		for _, r := range named {
			if r.VolumeID == s.Volume {
				volumes[i].Records = append(volumes[i].Records, r)
			}
		}
		if s.Volume != query {
			volumes[i].Records = withFoundations(volumes[i].Records, core.Records(s.Volume))
		}
		volumes[i].Bypasses = slices.DeleteFunc(d.broker.switches.Rules(), func(r bypass.Rule) bool { return r.Volume != "" && r.Volume != s.Volume })
	}
	return volumes
}

// withFoundations adds the stages and attachments that a pod's publish rests on.
func withFoundations(named, all []operation.Record) []operation.Record {
	for _, r := range all {
		listed := slices.ContainsFunc(named, func(n operation.Record) bool { return n.Kind == r.Kind && n.Path == r.Path && n.NodeID == r.NodeID })
		if !listed && r.Kind != string(method.Publish) {
			named = append(named, r)
		}
	}
	return named
}
