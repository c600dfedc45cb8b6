package simulation

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	csicall "github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// The model's FUSE driver and mount table. The lock of watchedNode guards both.

// fuseDaemon serves a stage and its binds, or one publish.
type fuseDaemon struct {
	id        int
	volume    *fuseVolume
	condition policy.Condition
	firstDead time.Time
	// apart is set if it serves a pod by itself though the volume has a stage, and revived once it has returned from the dead.
	apart, revived bool
	// repeated is set if the broker's repeat of the stage has left it there, and unstaged if its unstage has come since the last step.
	repeated, unstaged bool
}

func (d *fuseDaemon) dead() bool { return d != nil && d.condition == policy.Condition_DEAD }

func (d *fuseDaemon) become(c policy.Condition) {
	d.revived = d.revived || d.dead() && c != policy.Condition_DEAD
	if d.condition = c; d.dead() && d.firstDead.IsZero() {
		d.firstDead = time.Now()
	}
}

type fuseVolume struct {
	id, stagingPath string
	// stage is nil while nothing is mounted there.
	stage *fuseDaemon
	// staged is what kubelet believes, and recorded is set if the broker saw that stage.
	staged, recorded bool
	// renewing is set between the broker's unstage and its stage.
	renewing bool
	// relapses makes each new daemon die soon.
	relapses bool
}

func newFuseVolume(index int) *fuseVolume {
	id := fmt.Sprint("vol-", index)
	return &fuseVolume{id: id, stagingPath: fmt.Sprintf("/k/plugins/kubernetes.io/csi/%s/%x/globalmount", driverName, sha256.Sum256([]byte(id)))}
}

func (w *watchedNode) startDaemon(v *fuseVolume) *fuseDaemon {
	d := &fuseDaemon{id: len(w.daemons) + 1, volume: v}
	if w.daemons = append(w.daemons, d); v.relapses {
		w.tasks.Go(func() {
			if wait.Sleep(w.ending, 40*time.Second+time.Microsecond) == nil {
				w.mu.Lock()
				defer w.mu.Unlock()
				d.become(policy.Condition_DEAD)
				w.changed = time.Now()
			}
		})
	}
	return d
}

// restartDriver may run a hook that unmounts what is dead.
func (w *watchedNode) restartDriver(hook bool) {
	w.instance++
	for _, d := range w.daemons {
		if !w.habits.daemonsOutside {
			d.become(policy.Condition_DEAD)
		}
	}
	for _, p := range w.pods {
		if hook && p.mounted && p.daemon.dead() {
			p.mounted, p.lost, p.swept = false, time.Now(), true
		}
	}
	for _, v := range w.volumes {
		if hook && v.stage.dead() {
			v.stage = nil
		}
	}
}

func (w *watchedNode) stageVolume(v *fuseVolume) bool {
	if v.stage == nil || v.stage.dead() && w.habits.onDeadStage == remountsIt {
		v.stage = w.startDaemon(v)
	}
	return !v.stage.dead() || w.habits.onDeadStage == trustsIt
}

func (w *watchedNode) publishVolume(p *runningPod) bool {
	v := w.volumes[p.volume]
	switch {
	case w.habits.stages && v.stage == nil:
		return false
	case w.habits.stages && !p.apart:
		p.daemon = v.stage
	default:
		p.daemon = w.startDaemon(v)
		p.daemon.apart = w.habits.stages
	}
	p.mounted, p.up, p.publisher = true, !p.daemon.dead(), w.instance
	return true
}

type nodeDriver struct {
	*watchedNode
	id instanceID
}

func (d nodeDriver) Driver() *policy.Driver {
	if d.habits.stages {
		return &policy.Driver{Name: driverName, NodeCapabilities: []string{"STAGE_UNSTAGE_VOLUME"}}
	}
	return &policy.Driver{Name: driverName}
}

func (d nodeDriver) current() instanceID {
	d.mu.Lock()
	defer d.mu.Unlock()
	return instanceID(fmt.Sprint("instance-", d.instance))
}

func (d nodeDriver) Gone(id instanceID) bool                        { return id != d.current() }
func (nodeDriver) AwaitConnectedOrGone(context.Context, instanceID) {}
func (d nodeDriver) Instance() instanceID                           { return d.id }
func (nodeDriver) Release()                                         {}

func (d nodeDriver) Acquire(context.Context, wire.Route) (wire.Reservation, error) {
	return nodeDriver{d.watchedNode, d.current()}, nil
}

func (d nodeDriver) Forward(context.Context, *method.Method, []byte, wire.Forwarding) wire.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.away {
		return wire.Result{Body: []byte{0x0a, 0}} // ready is false
	}
	return wire.Result{}
}

// Call takes its time after its work, so that the watch can meet an empty target, and a step can fall inside a renewal.
func (d nodeDriver) Call(ctx context.Context, m *method.Method, body []byte) wire.Result {
	result := wire.Result{Delivery: policy.Delivery_ANSWERED}
	if !d.work(m, csicall.Decode(m, body).Request, ctx.Value(fromKubelet{}) == nil) {
		result.Status = status.New(codes.Internal, "the model says so")
	}
	time.Sleep(map[string]time.Duration{unpublish: 12 * time.Second, stage: 2 * time.Second, unstage: 2 * time.Second}[m.Name])
	return result
}

func (d nodeDriver) work(m *method.Method, r *policy.Request, renewal bool) (ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if m.Subject == method.Publish {
		p := d.podAt(r.TargetPath)
		if slices.ContainsFunc(p.probes, func(ctx context.Context) bool { return ctx.Err() == nil }) {
			d.violate(watchRule, "%s arrives while a probe keeps the mount of %s busy", m.Name, p.uid)
		}
		p.mounted = false
		return m.Teardown() || !d.sealed && d.publishVolume(p)
	}
	v := d.volumeAt(r.StagingPath)
	if renewal {
		d.checkRenewal(m, v)
	}
	if m.SetsUp() {
		ok = d.stageVolume(v)
		v.stage.repeated = v.stage.repeated || renewal
		return ok
	}
	if ok = !renewal || !d.habits.unstageFails; ok {
		v.stage = nil
	}
	return ok
}

func (w *watchedNode) podAt(path string) *runningPod {
	if i := slices.IndexFunc(w.pods, func(p *runningPod) bool { return p.path == path }); i >= 0 {
		return w.pods[i]
	}
	return nil
}

func (w *watchedNode) volumeAt(path string) *fuseVolume {
	return w.volumes[slices.IndexFunc(w.volumes, func(v *fuseVolume) bool { return v.stagingPath == path })]
}

// daemonAt returns nil if nothing is mounted.
func (w *watchedNode) daemonAt(path string) *fuseDaemon {
	switch p := w.podAt(path); {
	case p == nil:
		return w.volumeAt(path).stage
	case p.mounted:
		return p.daemon
	default:
		return nil
	}
}

type nodeMounts struct{ *watchedNode }

func (nodeMounts) BoundElsewhere(mounts.PathState) bool { return false }
func (nodeMounts) StopProbes(string) bool               { return false }
func (nodeMounts) PodOf(string) mounts.Pod              { return mounts.Pod{} }
func (nodeMounts) Refresh()                             {}

func (t nodeMounts) StageUsed(path, _ string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.wanted(t.volumeAt(path))
}

func (t nodeMounts) Look(path string) mounts.PathState {
	t.mu.Lock()
	defer t.mu.Unlock()
	if path == "." { // the stage of a publish that has none
		return mounts.PathState{}
	}
	if d := t.daemonAt(path); d != nil {
		return mounts.PathState{Evidence: true, Mounted: true, Top: &mounts.Mount{Point: path, FsType: "fuse", Device: fmt.Sprint("0:", d.id)}}
	}
	return mounts.PathState{Evidence: true, Content: mounts.Empty}
}

func (t nodeMounts) Probe(ctx context.Context, at mounts.PathState, ask mounts.Ask) mounts.Answer {
	t.mu.Lock()
	if at.Top == nil || ask.Limit == 0 || ctx.Err() != nil || t.daemonAt(at.Top.Point) == nil {
		t.mu.Unlock()
		return mounts.Answer{}
	}
	ctx, done := context.WithCancel(ctx)
	defer done()
	if p := t.podAt(at.Top.Point); p != nil && ctx.Value(fromKubelet{}) == nil {
		p.probes = append(slices.DeleteFunc(p.probes, func(ctx context.Context) bool { return ctx.Err() != nil }), ctx)
		if t.config.observe && !t.config.granted || t.bypassed.Load() {
			t.violate(watchRule, "the mount of %s is probed for no policy that enforces or would evict", p.uid)
		}
	}
	condition := t.daemonAt(at.Top.Point).condition
	t.mu.Unlock()
	if condition == policy.Condition_UNRESPONSIVE && wait.Sleep(ctx, ask.Limit) != nil {
		return mounts.Answer{}
	}
	return map[policy.Condition]mounts.Answer{
		policy.Condition_WELL: {Health: policy.Health_HEALTHY}, policy.Condition_UNRESPONSIVE: {Health: policy.Health_HUNG},
		policy.Condition_DEAD: {Health: policy.Health_STALE, Errno: syscall.ENOTCONN}, policy.Condition_FAILED: {Health: policy.Health_STALE, Errno: syscall.EIO},
	}[condition]
}

func (t nodeMounts) Targets() (targets []mounts.Target) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.pods {
		if p.mounted {
			targets = append(targets, mounts.Target{Path: p.path})
		}
	}
	return targets
}

func (t nodeMounts) VolumeData(target mounts.Target) (mounts.VolumeData, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return mounts.VolumeData{Driver: driverName, Volume: t.volumes[t.podAt(target.Path).volume].id}, nil
}
