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

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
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

func (t *trial) cue(cues ...cue.Cue) { t.must(t.driver.Cue(t.ctx, cues...)) }

func fail(method string, code codes.Code, message string) cue.Cue {
	return cue.Cue{Fault: cue.Fail, Method: method, Code: cue.Code(code), Message: message}
}

func (t *trial) calls(method string) calllog.Calls {
	return checked(t.rig.Calls()).To(method)
}

func (t *trial) volume(claim string, wanted caller.Volume) caller.Volume {
	return checked(t.provisioner.Create(t.ctx, claim, wanted))
}

// secretsPod returns a pod whose inline volume is filled with the backend's content.
func secretsPod(name string) caller.Pod {
	return caller.Pod{Name: name, Inline: true, Volume: caller.Volume{ID: "csi-" + name, Context: filled()}}
}

func filled() map[string]string { return map[string]string{driver.FillKey: "true"} }

func (t *trial) setContent(content string) {
	t.must(os.WriteFile(t.rig.Backend.Content(), []byte(content), 0o600))
}

// read returns a file of the pod's volume, or "" if there is none.
func (t *trial) read(pod caller.Pod, name string) string {
	text, err := os.ReadFile(filepath.Join(t.kubelet.Target(pod), name))
	if !errors.Is(err, os.ErrNotExist) {
		t.must(err)
	}
	return string(text)
}

func (t *trial) write(pod caller.Pod, name string) syscall.Errno {
	return checked(t.rig.Write(t.ctx, filepath.Join(t.kubelet.Target(pod), name)))
}

func (t *trial) mounted(path string) bool {
	return checked(mounts.At(path))
}

func (t *trial) mount(pod caller.Pod) error { return t.kubelet.Mount(t.ctx, pod) }

// deleteGetsStuck deletes the pod, and reports whether it stays Terminating with its mount leaked.
func (t *trial) deleteGetsStuck(pod caller.Pod) bool {
	err := t.kubelet.Delete(t.ctx, pod)
	if errors.Is(err, caller.ErrTerminating) && t.mounted(t.kubelet.Target(pod)) {
		return true
	}
	t.must(err)
	return false
}

// editBackend changes the backend behind the driver's back.
func (t *trial) editBackend(change func(*backend.State)) {
	t.must(t.rig.Backend.Update(func(state *backend.State) error {
		change(state)
		return nil
	}))
}

func (t *trial) addNode(id string, slots int) {
	t.editBackend(func(state *backend.State) { state.Nodes[id] = backend.Node{Slots: slots} })
}

func (t *trial) state() *backend.State {
	return checked(t.rig.Backend.Read())
}

func (t *trial) attachedTo(volume caller.Volume) []string {
	return slices.Sorted(maps.Keys(t.state().Volumes[volume.ID].Attachments))
}

func (t *trial) expectAttached(volume caller.Volume, nodes ...string) {
	actual := t.attachedTo(volume)
	t.expect(slices.Equal(actual, nodes), "%s is attached to %v, not %v", volume.ID, actual, nodes)
}

func (t *trial) expectCode(err error, code codes.Code, what string) {
	t.expect(status.Code(err) == code, "%s got %s, not %s: %v", what, status.Code(err), code, err)
}

// running returns the broker's unfinished calls of a method.
func (t *trial) running(method string) []harness.Running {
	running := checked(t.broker.Running(t.ctx))
	return slices.DeleteFunc(running, func(r harness.Running) bool { return r.Method != method })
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
		t.expect(err != nil && !caller.Final(err), "%s was not cut off: %v", method, err)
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

func failures(calls []*pending) (failed int) {
	for _, call := range calls {
		if call.result() != nil {
			failed++
		}
	}
	return failed
}

// unfinished counts the calls that are running at the broker or, without one, at the driver.
func (t *trial) unfinished(method string) int {
	if t.broker != nil {
		return len(t.running(method))
	}
	return len(t.calls(method).Where(calllog.Call.Running))
}

// restartDriver starts the driver's container again.
func (t *trial) restartDriver() {
	t.driver.Kill()
	t.driver = t.startDriver(harness.DriverSpec{})
}

func returned(calls []*pending) (n int) {
	for _, call := range calls {
		if call.done() {
			n++
		}
	}
	return n
}
