package simulation

import (
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// The events that put the rules of this file to the test.
const (
	handoverMidCall = "a change of leader while a detach has outlived its caller"
	repeatedCreate  = "a repeat of a create that no caller has heard"
	rejectedCreate  = "a final rejection of a create"
	policyAnswer    = "a policy's own reply"
	editedReply     = "an edited reply"
	bypassOfHeld    = "a bypass while a call is held"
	bypassOfOrphan  = "a bypass while a call has outlived its caller"
	keptUnderBypass = "a delete that is ordered against, under a bypass"
)

func controllerEvents() []string {
	return []string{handoverMidCall, repeatedCreate, rejectedCreate, policyAnswer, editedReply, bypassOfHeld, bypassOfOrphan, keptUnderBypass}
}

func attachesOrRemoves(m *method.Method) bool {
	return m.Name == attach || m.Name == detach || strings.HasPrefix(m.Name, "Delete")
}

// awaited reports whether a sidecar waits for this call, or for a repeat of it.
func (w *controllers) awaited(c *sidecarCall) bool {
	return slices.ContainsFunc(w.calls, func(other *sidecarCall) bool { return other.pod == c.pod && other.method == c.method && other.waits() })
}

// checkSent is G7: no attach, detach or delete starts while no caller waits for it. It is G14 too.
func (w *controllers) checkSent(c *sidecarCall) {
	if attachesOrRemoves(c.method) && !w.awaited(c) {
		w.violate("G7", "call %d reaches the driver while no caller waits for it", c.id)
	}
	if c.kept {
		w.violate("G14", "call %d reaches the driver against an order", c.id)
	}
	if strings.HasPrefix(c.method.Name, "Create") {
		w.reach(repeatedCreate, c.pod.unheard[c.method])
		c.pod.unheard[c.method] = true
	}
}

// checkDone is G7: no disk in use is detached.
func (w *controllers) checkDone(m *method.Method) {
	if m.Name == detach && w.inUse {
		w.violate("G7", "a disk in use is detached")
	}
}

// checkHandover is G7: the old leader's attaches, detaches and deletes end with its connection.
func (w *controllers) checkHandover(old *controllerPod, exit func()) {
	w.eachCall(func(c *sidecarCall) { w.reach(handoverMidCall, c.atDriver && c.method.Name == detach && !c.waits()) })
	exit()
	w.eachCall(func(c *sidecarCall) {
		if c.pod == old && c.atDriver && attachesOrRemoves(c.method) {
			w.violate("G7", "call %d goes on after its caller's connection has closed", c.id)
		}
	})
}

// checkBypass is G11: under a bypass, just those calls are at the driver that a caller waits for.
func (w *controllers) checkBypass(bypass func()) {
	w.eachCall(func(c *sidecarCall) {
		w.reach(bypassOfHeld, c.waits() && !c.atDriver)
		w.reach(bypassOfOrphan, !c.waits() && c.atDriver)
	})
	bypass()
	w.eachCall(func(c *sidecarCall) {
		if c.waits() != c.atDriver {
			w.violate("G11", "2 s after a bypass, call %d has waits=%t and atDriver=%t", c.id, c.waits(), c.atDriver)
		}
	})
}

func (w *controllers) eachCall(do func(*sidecarCall)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.calls {
		do(c)
	}
}

// checkHeard holds what a sidecar hears to G3 and G6.
func (w *controllers) checkHeard(c *sidecarCall, result wire.Result) {
	code, text := result.Status.Code(), result.Status.Message()
	if code == codes.OK {
		w.inUse = w.inUse || c.method.Name == attach
		w.checkReply(c, result.Body)
	}
	givesUp := final(code) || code == codes.ResourceExhausted && c.method.Name == policy.CreateVolume
	if !strings.HasPrefix(c.method.Name, "Create") || !givesUp {
		return
	}
	rejected := code != codes.OK && !strings.Contains(text, "the backend failed")
	if w.reach(rejectedCreate, rejected); rejected && c.pod.unheard[c.method] {
		w.violate("G3", "call %d gets the final %s from a policy, and what the driver made for it is orphaned", c.id, code)
	}
	delete(c.pod.unheard, c.method)
}

// checkReply is G6: what a reply may differ in from the driver's.
func (w *controllers) checkReply(c *sidecarCall, body []byte) {
	got, want := c.method.NewReply(), c.method.NewReply()
	if proto.Unmarshal(body, got) != nil || proto.Unmarshal(filled(c.method.NewReply()), want) != nil {
		w.violate("G6", "the reply to call %d is malformed", c.id)
	}
	if info, ok := got.(*csi.NodeGetInfoResponse); ok && info.GetNodeId() != theNode {
		w.violate("G6", "call %d hears the node ID %q", c.id, info.GetNodeId())
	}
	if info, ok := got.(*csi.GetPluginInfoResponse); ok && info.GetName() != driverName {
		w.violate("G6", "call %d hears the driver name %q", c.id, info.GetName())
	}
	if len(got.ProtoReflect().GetUnknown()) == 0 {
		if w.reach(policyAnswer, true); c.method.Changes() && !attachesOrRemoves(c.method) {
			w.violate("G5", "call %d gets an OK that is not the driver's", c.id)
		}
		return
	}
	w.reach(editedReply, !proto.Equal(got, want))
	if info, ok := got.(*csi.NodeGetInfoResponse); ok && slices.Contains(slices.Collect(maps.Values(info.GetAccessibleTopology().GetSegments())), "") {
		w.violate("G6", "call %d hears an empty segment", c.id)
	}
	for _, m := range []protoreflect.Message{got.ProtoReflect(), want.ProtoReflect()} {
		if created, ok := m.Interface().(*csi.CreateVolumeResponse); ok && created.GetVolume() != nil {
			created.Volume.AccessibleTopology = nil
		}
		for _, editable := range []protoreflect.Name{"capabilities", "max_volumes_per_node", "accessible_topology"} {
			if field := m.Descriptor().Fields().ByName(editable); field != nil {
				m.Clear(field)
			}
		}
	}
	if !proto.Equal(got, want) {
		w.violate("G6", "the reply to call %d is %v, and the driver's was %v", c.id, got, want)
	}
}
