package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/watch"
	"github.com/csiward/csiward/internal/wait"
)

// The model's pods, kubelet and API server. The lock of watchedNode guards them all.

// runningPod has one volume.
type runningPod struct {
	podSpec
	uid, path string
	started   time.Time
	// replaces is the evicted pod that it stands in for.
	replaces *runningPod
	// daemon is nil until the publish, which the instance publisher took.
	daemon    *fuseDaemon
	publisher int
	// up is set once its container has been made, on a mount that was not dead.
	mounted, up, deleting, gone bool
	// lost is when its mount went with no teardown. swept is set if the driver's start did that.
	lost   time.Time
	swept  bool
	probes []context.Context
}

func (p *runningPod) currentPhase() string {
	if !p.up {
		return "Pending"
	}
	return p.phase
}

// startPod needs mu.
func (w *watchedNode) startPod(spec podSpec) *runningPod {
	uid := fmt.Sprint("pod-", len(w.pods))
	p := &runningPod{podSpec: spec, uid: uid, path: "/k/pods/" + uid + "/volumes/kubernetes.io~csi/data/mount", started: time.Now()}
	w.pods = append(w.pods, p)
	w.tasks.Go(func() {
		for !w.inTurn(func() bool { return w.mount(p) }) && wait.Sleep(w.ending, 2*time.Minute) == nil { //nolint:revive // the condition does the work
		}
	})
	return p
}

// inTurn keeps kubelet's passes apart, and the broker's restarts between them.
func (w *watchedNode) inTurn(pass func() (done bool)) bool {
	select {
	case w.calls <- struct{}{}:
		defer func() { <-w.calls }()
		w.mu.Lock()
		defer w.mu.Unlock()
		return pass()
	case <-w.ending.Done():
		return true
	}
}

func (w *watchedNode) mount(p *runningPod) (done bool) {
	v, capability := w.volumes[p.volume], &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}}}
	request := &csi.NodePublishVolumeRequest{VolumeId: v.id, TargetPath: p.path, VolumeCapability: capability}
	if p.deleting || w.unregistered {
		return p.deleting
	}
	if w.habits.stages {
		request.StagingTargetPath = v.stagingPath
		staging := &csi.NodeStageVolumeRequest{VolumeId: v.id, StagingTargetPath: v.stagingPath, VolumeCapability: capability}
		if w.habits.secrets {
			staging.Secrets = map[string]string{"key": "open sesame"}
		}
		if !v.staged {
			v.staged, v.recorded = p.older && w.stageVolume(v) || !p.older && w.send(stage, staging), !p.older
		}
		if !v.staged {
			return false
		}
	}
	return p.older && w.publishVolume(p) || !p.older && w.send(publish, request)
}

func (w *watchedNode) wanted(v *fuseVolume) bool {
	return slices.ContainsFunc(w.pods, func(p *runningPod) bool { return w.volumes[p.volume] == v && !p.gone })
}

// stop deletes a pod as kubelet would. The caller holds mu.
func (w *watchedNode) stop(p *runningPod) {
	if p.deleting {
		return
	}
	p.deleting = true
	w.tasks.Go(func() {
		_ = wait.Sleep(w.ending, p.grace) == nil && w.inTurn(func() bool {
			v := w.volumes[p.volume]
			w.send(unpublish, &csi.NodeUnpublishVolumeRequest{VolumeId: v.id, TargetPath: p.path})
			if p.gone = true; v.staged && !w.wanted(v) {
				v.staged = !w.send(unstage, &csi.NodeUnstageVolumeRequest{VolumeId: v.id, StagingTargetPath: v.stagingPath})
			}
			return true
		})
	})
}

// fromKubelet marks the context of a call, and so of all that the broker sends for it.
type fromKubelet struct{}

// send lets go of mu during the call.
func (w *watchedNode) send(name string, request proto.Message) (ok bool) {
	w.mu.Unlock()
	defer w.mu.Lock()
	body, _ := proto.Marshal(request) // a plain message
	return w.core.Unary(context.WithValue(context.Background(), fromKubelet{}, true), method.Find(name), body).OK()
}

// apiServer is slow to list, so that things change meanwhile. It lists other nodes' pods too.
type apiServer struct{ *watchedNode }

const listTime = 3 * time.Second

func (a apiServer) Pods(ctx context.Context) (map[string]guard.Pod, error) {
	if err := wait.Sleep(ctx, listTime); err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.noteListing()
	pods := map[string]guard.Pod{}
	for _, p := range a.pods {
		if !p.gone {
			pods[p.uid] = guard.Pod{
				Name: p.uid, UID: p.uid, Node: p.node, Phase: p.currentPhase(), Deleting: p.deleting, Started: p.started.Truncate(time.Second),
				Controller: p.controller, ControllerUID: p.controller, Spared: p.spared, Mounting: p.daemon == nil,
				Volumes: []guard.PodVolume{{Used: !p.initOnly}},
			}
		}
	}
	return pods, nil
}

func (apiServer) Uses(_ context.Context, pod guard.Pod, _ string) (bool, error) {
	return pod.Volumes[0].Used, nil
}

func (a apiServer) Registered(context.Context) (bool, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.unregistered, nil
}

func (a apiServer) Evict(ctx context.Context, pod guard.Pod) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	p := a.pods[slices.IndexFunc(a.pods, func(p *runningPod) bool { return p.uid == pod.UID })]
	a.record("the broker asks to evict %s", p.uid)
	a.checkEviction(p)
	if a.budget {
		a.reached["an eviction that a budget blocks"] = true
		return watch.ErrBudget
	}
	if _, known := a.firstAsked[p.controller]; !known {
		a.firstAsked[p.controller] = time.Now()
	}
	if p.twoBudgets {
		a.reached["a pod that cannot be evicted"] = true
		return errors.New("it has more than one disruption budget")
	}
	a.countEviction(p)
	a.stop(p)
	spec := p.podSpec
	spec.older = false
	a.startPod(spec).replaces = p
	if a.losesAnswers {
		return context.DeadlineExceeded
	}
	return nil
}
