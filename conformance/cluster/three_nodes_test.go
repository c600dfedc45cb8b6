//go:build cluster

package cluster

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/calllog"
)

const (
	attach = "ControllerPublishVolume"
	// halfFinished is a publish that mounts and fails, by a driver that then takes the mount for finished work.
	halfFinished = `[{fault: failAfterMount, method: NodePublishVolume, times: 1}, {fault: trustMount}]`
)

func TestThreeNodes(t *testing.T) {
	machines := addMachines(t, secondNode, thirdNode)
	t.Run("running", func(t *testing.T) {
		t.Run("detached out of band", detachedWhileTheLeaderChanges)
		t.Run("leader cut off", leaderCutOffDuringADetach)
		t.Run("one node", enforceOnOneNode)
	})
	// A power cut hits every pod of the node, so these two come last, and have a node each.
	t.Run("power cut", func(t *testing.T) {
		t.Run("reboot", func(t *testing.T) { firstPublishAfterARebootFails(t, machines[0]) })
		t.Run("node lost", func(t *testing.T) { nodeLostForGood(t, machines[1]) })
	})
}

// The replica that takes over last saw the disk on another node, and has that in its journal still.
func detachedWhileTheLeaderChanges(t *testing.T) {
	s := spec{
		Controller: true, Nodes: []string{secondNode, thirdNode}, Replicas: []string{secondNode, firstNode},
		controllerConfig: "{kubernetes: {attachments: true}, policies: [{use: attachments, settings: {reassertEvery: 5s}}]}",
	}
	bothWays(t, "handover", s, func(t *trial) {
		t.start(app{Name: "db", Claim: "data", Node: thirdNode})
		t.must(t.write("db", "rows"))
		reconnect := t.cutOff(secondNode, firstNode)
		reconnect()
		t.removeCleanly("db")
		before := t.start(app{Name: "db", Claim: "data", Node: secondNode})
		if t.broker {
			t.tellTheStory()
		}
		moved := len(t.calls(attach))

		// The old leader must not be the one to repair it.
		t.cuePod(t.podOn("controller", firstNode).Metadata.Name, "[{fault: fail, method: ControllerPublishVolume, code: Unavailable}]")
		t.detachOutOfBand()
		defer t.cutOff(firstNode, secondNode)()
		want := either(t, "", machineID(secondNode))
		t.await("the disk is attached to "+either(t, "no node", "its node"), func() bool { return t.attachedTo() == want })
		t.stays("the disk is where it was", func() bool { return t.attachedTo() == want })
		for _, call := range t.calls(attach)[moved:] {
			t.expect(call.NodeID == machineID(secondNode), "%s attached the disk to %s", call.Instance, call.NodeID)
		}
		t.expect(t.pod("db").container("app").ContainerID == before.container("app").ContainerID, "the pod was restarted")
		t.expect(t.read("db") == "rows", "the pod has lost its data")
	})
}

// The deadline policy lets a call outlive its caller. This one must end with its attacher,
// or it would take the disk from the pod that the next leader attached it for.
func leaderCutOffDuringADetach(t *testing.T) {
	s := spec{
		Controller: true, Nodes: []string{secondNode}, Replicas: []string{thirdNode, firstNode},
		controllerConfig: "policies: [deadline, retry]",
	}
	bothWays(t, "cutoff", s, func(t *trial) {
		db := app{Name: "db", Claim: "data", Node: secondNode}
		t.start(db)
		t.must(t.write("db", "rows"))
		leader := t.podOn("controller", thirdNode).Metadata.Name
		byLeader := func() calllog.Calls {
			return t.calls(detach).Where(func(c calllog.Call) bool { return c.Instance == leader })
		}
		t.cuePod(leader, "[{fault: slow, method: ControllerUnpublishVolume}]")
		t.removeCleanly("db")
		t.await("the leader's detach has stalled", func() bool { return len(byLeader().Where(calllog.Call.Running)) > 0 })

		reconnect := t.cutOff(thirdNode, firstNode)
		t.awaitNoVolumeAttachment()
		t.start(db)
		detaches := len(t.calls(detach))
		reconnect()
		t.cuePod(leader, "[]")
		t.stays("the disk in use is attached", func() bool { return t.attachedTo() == machineID(secondNode) })
		t.expect(len(t.calls(detach)) == detaches, "a detach was sent for the disk in use")
		for _, call := range byLeader() {
			t.expect(!call.Running() && codes.Code(call.Code) != codes.OK, "the old leader's detach was not cancelled: %+v", call)
		}
		t.expect(t.read("db") == "rows", "the pod has lost its data")
	})
}

func enforceOnOneNode(t *testing.T) {
	nodes := []string{firstNode, secondNode, thirdNode}
	s := spec{Nodes: nodes, nodeConfig: "policies: [{profile: auto, enforceOn: {nodes: [" + secondNode + "]}}]"}
	bothWays(t, "canary", s, func(t *trial) {
		for _, node := range nodes {
			t.cuePod(t.podOn("node", node).Metadata.Name, halfFinished)
			t.create(app{Name: "web-" + node, Node: node})
		}
		for _, node := range nodes {
			t.awaitRunning("web-" + node)
			got, want := t.read("web-"+node), ""
			if node == secondNode {
				want = either(t, "", "v1")
			}
			t.expect(got == want, "on %s the pod started with %q, want %q", node, got, want)
		}
		if t.broker {
			t.findTheSickNode()
		}
	})
}

// The pod and its target directory outlast the reboot, and the mount does not.
func firstPublishAfterARebootFails(t *testing.T, m *machine) {
	t.Parallel()
	trials := bothAtOnce(t, "reboot", spec{Nodes: []string{m.name}, nodeConfig: "policies: [rollback]"})
	each(trials, func(t *trial) { t.create(app{Name: "web", Node: m.name}) })
	before := map[*trial]pod{}
	each(trials, func(t *trial) {
		before[t] = t.awaitRunning("web")
		t.expect(t.read("web") == "v1", "the pod started without its data")
		t.cueAtStart(halfFinished)
	})
	m.cutPower(trials[0])
	m.powerOn(trials[0])
	each(trials, func(t *trial) {
		t.await("the pod runs again", func() bool {
			now := t.pod("web")
			return now.ready() && now.container("app").ContainerID != before[t].container("app").ContainerID
		})
		t.expect(t.answered(publish, codes.Internal) == 1, "the first publish after the reboot did not fail")
		got := t.read("web")
		t.expect(got == either(t, "", "v1"), "after the reboot the pod has %q", got)
	})
}

// The leader is lost with the node, so the detach falls to a broker that never saw the attach.
// Once a detach has failed, Kubernetes attaches the disk elsewhere all the same. What it cannot do is forget the old attachment.
func nodeLostForGood(t *testing.T, m *machine) {
	t.Parallel()
	trials := bothAtOnce(t, "lost", spec{
		Controller: true, Nodes: []string{m.name, firstNode}, Replicas: []string{m.name, firstNode},
		controllerConfig: "{kubernetes: {attachments: true}, policies: [{use: nodeid, settings: {gone: {codes: [NotFound], message: no such machine}}}]}",
	})
	each(trials, func(t *trial) { t.create(app{Name: "db", Claim: "data", Node: m.name}) })
	each(trials, func(t *trial) {
		t.awaitRunning("db")
		_, err := t.shell("db", "printf rows >/data/written && sync /data/written")
		t.must(err)
	})
	m.cutPower(trials[0])
	each(trials, func(t *trial) { t.forgetMachine(m.name) })
	// Kubernetes waits six minutes for a dead kubelet to report its volumes unmounted, and a minute to remove its pods.
	trials[0].kubectl("patch", "node", m.name, "--subresource=status", "--type=merge", "-p", `{"status":{"volumesInUse":null}}`)
	trials[0].kubectl("delete", "node/"+m.name, "csinode/"+m.name, "--ignore-not-found")
	each(trials, func(t *trial) {
		t.kubectl("delete", "pod", "db", "--force")
		t.create(app{Name: "db", Claim: "data", Node: firstNode})
	})

	without, with := trials[0], trials[1]
	volume := without.kubectl("get", "pvc", "data", "-o", "jsonpath={.spec.volumeName}")
	each(trials, func(t *trial) {
		t.awaitRunning("db")
		t.expect(t.answered(detach, codes.NotFound) > 0, "the driver never refused the detach")
		t.expect(t.attachedTo() == machineID(firstNode), "the disk is attached to %q", t.attachedTo())
		t.expect(t.read("db") == "rows", "the pod has lost its data")
		t.expect(slices.Contains(t.volumeAttachments(), m.name) != t.broker, "there are VolumeAttachments for %v", t.volumeAttachments())
		t.kubectl("delete", "pod/db", "pvc/data", "--wait=false")
	})

	with.await("the disk is deleted with its claim", func() bool { return len(with.volumes()) == 0 })
	// The other node's attachment may stay too: its detach shares a back-off with the one that always fails.
	without.await("the provisioner waits for the lost node's detach", func() bool {
		return slices.ContainsFunc(get[struct{ Items []event }](without, "/api/v1/namespaces/default/events").Items, func(e event) bool {
			return e.InvolvedObject.Name == volume && strings.Contains(e.Message, "still attached to node "+m.name+",")
		})
	})
	without.stays("the disk outlives its claim", func() bool { return len(without.volumes()) == 1 })
}

// forgetMachine does what a cloud does with a deleted machine: it frees its disks, and refuses calls that name it.
func (t *trial) forgetMachine(node string) {
	t.Helper()
	t.detachOutOfBand()
	t.must(t.Backend.Update(func(state *backend.State) error {
		delete(state.Nodes, machineID(node))
		return nil
	}))
	t.cuePod(t.podOn("controller", firstNode).Metadata.Name,
		"[{fault: fail, method: ControllerUnpublishVolume, code: NotFound, message: no such machine, nodeId: "+machineID(node)+"}]")
}
