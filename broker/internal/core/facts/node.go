package facts

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/plugins/policy"
)

type pathFacts struct {
	path  string
	state lazy[mounts.PathState]
	// answer is that of a probe which waited for limit.
	answer mounts.Answer
	limit  time.Duration
}

// own is the path that the call itself works on.
func (p *Phase) own() *pathFacts {
	if p.Method.Subject == method.Stage {
		return &p.staging
	}
	return &p.target
}

func (p *Phase) look(at *pathFacts) mounts.PathState {
	return at.state.get(func() mounts.PathState {
		if at.path == "" {
			return mounts.PathState{}
		}
		// A remount that came with a new mount must show in its options.
		if !p.refreshed && p.Result != nil && p.SeesMounts && p.Method.SetsUp() && p.History != policy.History_REPEAT {
			p.Mounts.Refresh()
			p.refreshed = true
		}
		return p.Look(at.path)
	})
}

// Refreshed reports whether the mount table was read anew for a fact.
func (p *Phase) Refreshed() bool { return p.refreshed }

// SawNoMount reports whether a policy was shown that nothing is mounted at the call's own path.
func (p *Phase) SawNoMount() bool {
	shown := p.own().state.value
	return shown.Evidence && !shown.Mounted
}

func (p *Phase) addMounts(ctx context.Context, l *chain.Link, e *policy.Event) {
	m, got, stage := p.Method, e.Facts, &p.stage
	if !m.Node {
		return
	}
	probe := p.wanted(l).Has(policy.Fact_STALENESS) && !l.Observe && m.Changes()
	got.Target, got.Staging = p.mount(ctx, &p.target, l, probe), p.mount(ctx, &p.staging, l, probe)
	if probe {
		stage = &p.probedStage
	}
	got.Stage = stage.get(func() *policy.Stage { return p.gatherStage(ctx, l, probe) })
	if l.Module != nil && !l.Module.Manifest().GetSkipsLivePublishes() || m.Subject == method.Stage && (m.Teardown() || !got.Staging.GetMounted()) {
		got.LivePublishes = p.livePublishes.get(p.LivePublishes)
	}
}

func (p *Phase) mount(ctx context.Context, at *pathFacts, l *chain.Link, probe bool) *policy.Mount {
	state := p.look(at)
	if !state.Evidence {
		return nil
	}
	m := &policy.Mount{Mounted: state.Mounted, ParentDevice: state.ParentDevice, DeviceNode: state.Content == mounts.DeviceNode}
	m.Empty = state.Content == mounts.Empty || state.Content == mounts.Absent
	if top := state.Top; top != nil {
		m.MountPoint, m.FsType, m.Device, m.Root = top.Point, top.FsType, top.Device, top.Filesystem().Root
		m.Options, m.SuperOptions = redact.Flags(top.Options), redact.Flags(top.SuperOptions)
		var answer mounts.Answer
		if probe {
			answer = p.answer(ctx, at, l)
		}
		m.Health, m.Damage = answer.Health, p.Damage(p.Request.VolumeId, state, answer)
		m.MountedElsewhere = m.Health == policy.Health_HUNG && p.Mounts.BoundElsewhere(state)
	}
	return m
}

// answer probes a path once, and again only for a policy that would wait longer for it.
func (p *Phase) answer(ctx context.Context, at *pathFacts, l *chain.Link) mounts.Answer {
	if limit := guard.ProbeLimit(l.ProbeMs); at.limit == 0 || limit > at.limit && at.answer.Health == policy.Health_HUNG {
		at.answer, at.limit = p.Probe(ctx, at.state.value, l), limit
	}
	return at.answer
}

// gatherStage describes the publish's stage. Before the call it says whether a
// restage would be allowed, and afterwards what became of that.
func (p *Phase) gatherStage(ctx context.Context, l *chain.Link, probe bool) *policy.Stage {
	record := p.Book.Get(evidence.KeyOf(method.Stage, p.Request))
	if !record.Exists() {
		return nil
	}
	fact := &policy.Stage{LeftMount: record.LeftMount, RestageProblem: p.RestageProblem}
	if p.Result == nil && p.Method.Name == policy.NodePublishVolume {
		// The stage's own probe is shared with its fact, so that a sound stage is touched once.
		refusal := guard.Restage(p.Method, p.Memory.Stage(&p.Call.Call, func(state mounts.PathState) bool {
			return probe && p.answer(ctx, &p.staging, l).Dead() && p.Probe(ctx, state, l).Dead()
		}))
		if fact.RestageAllowed = refusal == nil; refusal != nil {
			fact.RestageProblem = refusal.Reason()
		}
	}
	return fact
}

// ShownStage returns the fact that the policies were shown, or nil. A probed one comes first, since without a probe a dead stage passes for a live one.
func (p *Phase) ShownStage() *policy.Stage { return cmp.Or(p.probedStage.value, p.stage.value) }

// addDisk describes the device at the path that the call mounts or grows. Nothing is probed for a policy that observes.
func (p *Phase) addDisk(ctx context.Context, l *chain.Link, e *policy.Event) {
	if p.Disks == nil || !withDisk.Has(p.Method) {
		return
	}
	disk := &p.disk
	if l.Observe {
		disk = &p.unprobedDisk
	}
	e.Facts.Disk = disk.get(func() *policy.Disk {
		d, _ := p.Disks.At(ctx, p.Request.VolumeId, p.own().path, p.look(p.own()), !l.Observe)
		return d
	})
}

// addFinding judges the mount that a call for health or stats names. A driver that can answer has its say first.
func (p *Phase) addFinding(ctx context.Context, l *chain.Link, e *policy.Event) {
	capability := map[string]string{policy.NodeGetVolumeHealth: "GET_VOLUME_HEALTH", policy.NodeGetVolumeStats: "GET_VOLUME_STATS"}[p.Method.Name]
	if capability == "" || !p.SeesMounts || p.Result == nil && slices.Contains(p.Instances.Driver().GetNodeCapabilities(), capability) {
		return
	}
	path, found := p.Request.TargetPath, p.Request.TargetPath != ""
	if p.Method.Name == policy.NodeGetVolumeHealth {
		path, found = p.PathToJudge()
	}
	if !found {
		return
	}
	idle, done := p.Work.WhileIdle(ctx, p.Request.VolumeId, path)
	defer done()
	p.Mounts.Refresh()
	at, answer := p.Look(path), mounts.Answer{}
	published, ask := evidence.Published{Volume: p.Request.VolumeId, Path: path}, mounts.Ask{Limit: guard.ProbeLimit(l.ProbeMs)}
	if p.Method.Name == policy.NodeGetVolumeStats {
		ask.Kind = prober.Statfs
	}
	if !l.Observe {
		answer = p.ProbePublished(idle, published, at, ask)
	}
	if at.Evidence && idle.Err() == nil {
		e.Facts.Finding = p.Finding(published, at, answer)
	}
}
