package operation_test

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// cue is how the driver takes one call. The zero value does the work and answers OK.
type cue struct {
	code codes.Code
	text string
	// idle skips the work; dies kills the instance after it.
	idle, dies bool
	takes      time.Duration
	reply      proto.Message
	meanwhile  func()
}

const forever = 1000 * time.Hour

// node is a driver and the mount table that it changes.
type node struct {
	lock     sync.Mutex
	cues     []cue
	sent     []proto.Message
	routes   []wire.Route
	instance wire.InstanceID
	places   map[string]mounts.PathState
	health   policy.Health
	failing  bool
	bound    bool
	probes   int
	// pod and stageUsed are what kubelet's directory shows.
	pod       mounts.Pod
	stageUsed bool
}

func newNode() *node {
	return &node{instance: "i", health: policy.Health_HEALTHY, places: map[string]mounts.PathState{staging: holding(mounts.Empty)}}
}

func holding(content mounts.Content) mounts.PathState {
	return mounts.PathState{Evidence: true, Content: content}
}

func mounted() mounts.PathState {
	return mounts.PathState{Evidence: true, Mounted: true, Top: &mounts.Mount{Device: "8:1", Options: []string{"ro"}}}
}

func (n *node) script(cues ...cue) {
	n.lock.Lock()
	defer n.lock.Unlock()
	n.cues = cues
}

func (n *node) put(path string, p mounts.PathState) {
	n.lock.Lock()
	defer n.lock.Unlock()
	n.places[path] = p
}

func (n *node) kill() {
	n.lock.Lock()
	defer n.lock.Unlock()
	n.instance += "'"
}

func (n *node) takeSent() []proto.Message {
	n.lock.Lock()
	defer n.lock.Unlock()
	sent := n.sent
	n.sent = nil
	return sent
}

func (n *node) Call(ctx context.Context, m *method.Method, body []byte) wire.Result {
	request := m.NewRequest()
	_ = proto.Unmarshal(body, request)
	var c cue
	n.lock.Lock()
	if n.sent = append(n.sent, request); len(n.cues) > 0 {
		c, n.cues = n.cues[0], n.cues[1:]
	}
	n.lock.Unlock()
	if !c.idle {
		n.work(request)
	}
	if c.meanwhile != nil {
		c.meanwhile()
	}
	if c.dies {
		n.kill()
		return wire.Result{Status: status.New(codes.Unavailable, "connection closed"), Delivery: policy.Delivery_LOST}
	}
	if wait.Sleep(ctx, c.takes) != nil {
		return wire.Result{Status: status.FromContextError(ctx.Err()), Delivery: policy.Delivery_LOST}
	}
	reply, _ := proto.Marshal(c.reply)
	return wire.Result{Body: reply, Status: status.New(c.code, c.text), Delivery: policy.Delivery_ANSWERED}
}

func (n *node) work(request proto.Message) {
	switch r := request.(type) {
	case *csi.NodeStageVolumeRequest:
		n.put(r.StagingTargetPath, mounted())
	case *csi.NodeUnstageVolumeRequest:
		n.put(r.StagingTargetPath, holding(mounts.Empty))
	case *csi.NodePublishVolumeRequest:
		n.put(r.TargetPath, mounted())
	case *csi.NodeUnpublishVolumeRequest:
		n.put(r.TargetPath, holding(mounts.Absent))
	}
}

func (n *node) Forward(ctx context.Context, m *method.Method, body []byte, _ wire.Forwarding) wire.Result {
	return n.Call(ctx, m, body)
}

func (n *node) Acquire(_ context.Context, route wire.Route) (wire.Reservation, error) {
	n.lock.Lock()
	defer n.lock.Unlock()
	n.routes = append(slices.Clone(n.routes), route)
	return n, nil
}

func (n *node) Instance() wire.InstanceID {
	n.lock.Lock()
	defer n.lock.Unlock()
	return n.instance
}

func (n *node) Look(path string) mounts.PathState {
	n.lock.Lock()
	defer n.lock.Unlock()
	if p, ok := n.places[path]; ok {
		return p
	}
	return holding(mounts.Absent)
}

func (n *node) Probe(ctx context.Context, _ mounts.PathState, ask mounts.Ask) mounts.Answer {
	if n.health == policy.Health_HUNG {
		_ = wait.Sleep(ctx, ask.Limit)
	}
	n.lock.Lock()
	defer n.lock.Unlock()
	n.probes++
	return mounts.Answer{Health: n.health, Failing: n.failing}
}

func (n *node) Driver() *policy.Driver {
	return &policy.Driver{ControllerCapabilities: []string{"PUBLISH_UNPUBLISH_VOLUME"}}
}

func (n *node) Gone(id wire.InstanceID) bool                          { return id != n.Instance() }
func (n *node) BoundElsewhere(mounts.PathState) bool                  { return n.bound }
func (n *node) PodOf(string) mounts.Pod                               { return n.pod }
func (n *node) StageUsed(_, _ string) bool                            { return n.stageUsed }
func (n *node) AwaitConnectedOrGone(context.Context, wire.InstanceID) {}
func (n *node) Release()                                              {}
func (n *node) StopProbes(string) bool                                { return false }
func (n *node) Refresh()                                              {}
