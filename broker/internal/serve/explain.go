package serve

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/bypass"
	"github.com/csiward/csiward/plugins/policy"
)

// Explain gathers what every driver's history and journal hold of a volume, a snapshot,
// a pod, an allocation or a path.
func (b *broker) Explain(query string) report.Explanation {
	e := report.Explanation{Query: query, Started: b.started, Volumes: []report.Volume{}}
	for _, d := range b.allDrivers() {
		volumes := d.explain(query)
		e.Volumes = append(e.Volumes, volumes...)
		if status := (report.Driver{Instances: d.instances.List()}); len(status.Unresponsive()) > 0 {
			e.Unresponsive = append(e.Unresponsive, cmp.Or(d.bookKey(), d.listen))
		}
		if mayBePod(query, volumes) {
			d.addStages(&e.Stages, volumes)
		}
	}
	e.Now = time.Now()
	return e
}

// mayBePod reports whether the query is unknown, or has found the volumes by their pod or allocation.
func mayBePod(query string, volumes []report.Volume) bool {
	isPod := func(uid, target string) bool {
		return strings.EqualFold(uid, query) || call.IsAllocation(query, target)
	}
	return len(volumes) == 0 && !filepath.IsAbs(query) || slices.ContainsFunc(volumes, func(v report.Volume) bool {
		return slices.ContainsFunc(v.Calls, func(e history.Entry) bool { return isPod(e.PodUID, e.Target) }) ||
			slices.ContainsFunc(v.Running, func(r history.Running) bool { return isPod(r.PodUID, r.Target) }) ||
			slices.ContainsFunc(v.Records, func(r evidence.ExplainedRecord) bool { return isPod(r.PodUID, r.Path) })
	})
}

// addStages adds the running and failing stages of other volumes than those that are shown.
func (d *driver) addStages(to *report.Stages, shown []report.Volume) {
	wanted := func(name, volume string) bool {
		return name == policy.NodeStageVolume && !slices.ContainsFunc(shown, func(v report.Volume) bool { return v.Volume == volume })
	}
	for _, r := range d.history.Running() {
		if wanted(r.Method, r.Volume) {
			to.Running = append(to.Running, report.Running{Driver: d.bookKey(), Listen: d.listen, Running: r})
		}
	}
	for _, f := range d.history.Failing() {
		if wanted(f.Method, f.Volume) {
			to.Failing = append(to.Failing, f)
		}
	}
}

func (d *driver) explain(query string) []report.Volume {
	d.mu.Lock()
	core, cluster, name, bypassAll := d.core, d.cluster, d.key, d.setup.bypassAll
	d.mu.Unlock()
	if core == nil {
		return nil
	}
	query = cmp.Or(cluster.VolumeID(query), query)
	_ = core.Notes.Sync(d.finishing) // status tells of a failure, and the copy is the next best
	// The journal also knows the volumes that have had no call since a restart.
	histories, named := d.history.Explain(query), core.Records(query)
	for _, r := range named {
		if !slices.ContainsFunc(histories, func(s history.VolumeHistory) bool { return s.Volume == r.VolumeID }) {
			histories = append(histories, history.VolumeHistory{Volume: r.VolumeID, Calls: []history.Entry{}, Running: []history.Running{}})
		}
	}
	if len(histories) == 0 && len(core.Notes.Find(query)) > 0 {
		histories = append(histories, history.VolumeHistory{Volume: query, Calls: []history.Entry{}, Running: []history.Running{}})
	}
	volumes := make([]report.Volume, len(histories))
	for i, s := range histories {
		volumes[i] = report.Volume{Driver: name, VolumeHistory: s, Records: []evidence.ExplainedRecord{}, Notes: core.Notes.Find(s.Volume), BypassAll: bypassAll}
		for _, r := range named {
			if r.VolumeID == s.Volume {
				volumes[i].Records = append(volumes[i].Records, r)
			}
		}
		if s.Volume != query {
			volumes[i].Records = withStagesAndAttachments(volumes[i].Records, core.Records(s.Volume))
		}
		volumes[i].Bypasses = slices.DeleteFunc(d.broker.switches.Rules(), func(r bypass.Rule) bool { return r.Volume != "" && r.Volume != s.Volume })
	}
	return volumes
}

// withStagesAndAttachments adds the stages and attachments that a pod's publish rests on.
func withStagesAndAttachments(named, all []evidence.ExplainedRecord) []evidence.ExplainedRecord {
	for _, r := range all {
		listed := slices.ContainsFunc(named, func(n evidence.ExplainedRecord) bool {
			return n.Kind == r.Kind && n.Path == r.Path && n.NodeID == r.NodeID
		})
		if !listed && r.Kind != string(method.Publish) {
			named = append(named, r)
		}
	}
	return named
}
