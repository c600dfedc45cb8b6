package scenario

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
	"github.com/csiward/csiward/conformance/internal/must"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/internal/wait"
)

const (
	create    = "CreateVolume"
	remove    = "DeleteVolume"
	list      = "ListVolumes"
	attach    = "ControllerPublishVolume"
	detach    = "ControllerUnpublishVolume"
	stage     = "NodeStageVolume"
	publish   = "NodePublishVolume"
	unpublish = "NodeUnpublishVolume"

	nodeA, nodeB = "node-a", "node-b" // the driver runs on the first

	// callerDeadline stands for the 10 to 120 seconds of the real callers.
	callerDeadline = 200 * time.Millisecond
)

func (t *trial) cue(cues ...cue.Cue) { must.Do(t.driver.Cue(t.ctx, cues...)) }

func fail(method string, code codes.Code, message string) cue.Cue {
	return cue.Cue{Fault: cue.Fail, Method: method, Code: cue.Code(code), Message: message}
}

func (t *trial) calls(method string) calllog.Calls {
	return must.Get(t.rig.Calls()).To(method)
}

func (t *trial) volume(claim string, wanted caller.Volume) caller.Volume {
	return must.Get(t.provisioner.Create(t.ctx, claim, wanted))
}

// attached returns a new volume that is attached to the node.
func (t *trial) attached(claim, node string) caller.Volume {
	volume := t.volume(claim, caller.Volume{})
	must.Do(t.attacher.Attach(t.ctx, volume, node))
	return volume
}

// pod returns a pod with a new volume. It is not started yet.
func (t *trial) pod(name, claim string, wanted caller.Volume) caller.Pod {
	return caller.Pod{Name: name, Volume: t.volume(claim, wanted)}
}

// started returns the pod once it runs.
func (t *trial) started(pod caller.Pod) caller.Pod {
	must.Do(t.mount(pod))
	return pod
}

// secretsPod returns a pod whose inline volume is filled with the backend's content.
func secretsPod(name string) caller.Pod {
	return caller.Pod{Name: name, Inline: true, Volume: caller.Volume{ID: "csi-" + name, Context: filled()}}
}

func filled() map[string]string { return map[string]string{driver.FillKey: "true"} }

func (t *trial) setContent(content string) {
	must.Do(os.WriteFile(t.rig.Backend.Content(), []byte(content), 0o600))
}

// read returns a file of the pod's volume, or "" if there is none.
func (t *trial) read(pod caller.Pod, name string) string {
	text, err := os.ReadFile(filepath.Join(t.kubelet.Target(pod), name))
	if !errors.Is(err, os.ErrNotExist) {
		must.Do(err)
	}
	return string(text)
}

func (t *trial) write(pod caller.Pod, name string) syscall.Errno {
	return must.Get(t.rig.Write(t.ctx, filepath.Join(t.kubelet.Target(pod), name)))
}

func (t *trial) mounted(path string) bool {
	return must.Get(mounts.At(path))
}

// size returns the bytes of the pod's filesystem.
func (t *trial) size(pod caller.Pod) int64 {
	var fs unix.Statfs_t
	must.Do(unix.Statfs(t.kubelet.Target(pod), &fs))
	return int64(fs.Blocks) * fs.Frsize //nolint:gosec // far below 2^63
}

func (t *trial) mount(pod caller.Pod) error { return t.kubelet.Mount(t.ctx, pod) }

// editBackend changes the backend behind the driver's back.
func (t *trial) editBackend(change func(*backend.State)) {
	must.Do(t.rig.Backend.Update(func(state *backend.State) error {
		change(state)
		return nil
	}))
}

func (t *trial) addNode(id string, slots int) {
	t.editBackend(func(state *backend.State) { state.Nodes[id] = backend.Node{Slots: slots} })
}

func (t *trial) state() *backend.State {
	return must.Get(t.rig.Backend.Read())
}

func (t *trial) attachedTo(volume caller.Volume) []string {
	return slices.Sorted(maps.Keys(t.state().Volumes[volume.ID].Attachments))
}

func (t *trial) expectAttached(volume caller.Volume, nodes ...string) {
	actual := t.attachedTo(volume)
	must.Be(slices.Equal(actual, nodes), "%s is attached to %v, not %v", volume.ID, actual, nodes)
}

func (t *trial) expectCode(err error, code codes.Code, what string) {
	must.Be(status.Code(err) == code, "%s got %s, not %s: %v", what, status.Code(err), code, err)
}

// running returns the broker's unfinished calls of a method.
func (t *trial) running(method string) []harness.Running {
	return slice.Filter(must.Get(t.broker.Running(t.ctx)), func(r harness.Running) bool { return r.Method == method })
}

// arrived counts the calls that are in the broker or, without one, that the driver has had.
func (t *trial) arrived(method string) int {
	if t.broker != nil {
		return len(t.running(method))
	}
	return len(t.calls(method))
}

// withCallerDeadline makes a call under the caller's deadline.
func (t *trial) withCallerDeadline(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(t.ctx, callerDeadline)
	defer cancel()
	return call(ctx)
}

// cutOff makes a call that must time out. It repeats the call if it expired before the driver got it.
func (t *trial) cutOff(method string, call func(context.Context) error) {
	t.wait("the driver to get "+method, func() bool {
		err := t.withCallerDeadline(call)
		must.Be(err != nil && !caller.Final(err), "%s was not cut off: %v", method, err)
		return len(t.calls(method)) > 0
	})
}

// pending is a call that runs beside the script.
type pending struct {
	finished chan struct{}
	err      error
}

func begin(call func() error) *pending {
	p := &pending{finished: make(chan struct{})}
	go func() {
		defer close(p.finished)
		p.err = call()
	}()
	return p
}

func (p *pending) done() bool { return wait.Closed(p.finished) }

func (p *pending) result() error {
	<-p.finished
	return p.err
}

func (p *pending) failed() bool { return p.result() != nil }

// unfinished counts the calls that are running at the broker or, without one, at the driver.
func (t *trial) unfinished(method string) int {
	if t.broker != nil {
		return len(t.running(method))
	}
	return len(t.calls(method).Where(calllog.Call.Running))
}
