//go:build cluster

package cluster

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// placedPod is where a pod runs.
type placedPod struct {
	Metadata metadata
	Spec     struct{ NodeName string }
	Status   struct{ PodIP string }
}

// podOn returns the driver's pod of a workload, node or controller, on a node.
func (t *trial) podOn(workload, node string) (p placedPod) {
	t.Helper()
	t.await("a "+workload+" pod is ready on "+node, func() bool {
		pods := list[placedPod](t, "pods?labelSelector=app="+workload+"&fieldSelector=spec.nodeName="+node)
		if len(pods) != 1 {
			return false
		}
		p = pods[0]
		return p.Status.PodIP != "" && t.pod(p.Metadata.Name).ready()
	})
	return p
}

// cueAtStart sets the cues that a node's driver has from its next start.
func (t *trial) cueAtStart(cues string) {
	t.Helper()
	t.must(os.WriteFile(filepath.Join(t.Backend.Dir(), "cues.yaml"), []byte(cues), 0o600))
}

// awaitDriverOnNodes is awaitDriver for a spec with Nodes. The standby replica starts once the first one leads.
func (t *trial) awaitDriverOnNodes() {
	t.Helper()
	if t.Spec.Controller {
		t.must(os.MkdirAll(t.Backend.Share("data"), 0o750)) // The StorageClass names it.
		t.awaitLeader(t.Spec.Replicas[0])
		t.must(os.WriteFile(filepath.Join(t.Backend.Dir(), "elected"), nil, 0o600))
	}
	for _, node := range t.Spec.Nodes {
		t.podOn("node", node)
		t.await("the driver is registered on "+node, func() bool {
			return get[csiNode](t, csiNodes+"/"+node).nodeID(t.Driver()) == machineID(node)
		})
	}
	for _, node := range t.Spec.Replicas {
		t.podOn("controller", node)
	}
}

// awaitLeader waits until the attacher on the node holds the lease.
func (t *trial) awaitLeader(node string) {
	t.Helper()
	type lease struct {
		Spec struct{ HolderIdentity string }
	}
	path := "/apis/coordination.k8s.io/v1/namespaces/" + t.Name + "/leases/external-attacher-leader-" + strings.ReplaceAll(t.Driver(), ".", "-")
	t.await("the attacher on "+node+" leads", func() bool {
		holder := get[lease](t, path).Spec.HolderIdentity
		return slices.ContainsFunc(list[placedPod](t, "pods?labelSelector=app=controller"), func(p placedPod) bool {
			return p.Metadata.Name == holder && p.Spec.NodeName == node
		})
	})
}

// cutOff drops all that the API server sends to a replica, which still reaches the storage.
// It returns once the replica's attacher has lost its lease and exited, and the other leads.
func (t *trial) cutOff(leader, standby string) (reconnect func()) {
	t.Helper()
	t.awaitLeader(leader)
	replica := t.podOn("controller", leader)
	attacher := func() container { return t.pod(replica.Metadata.Name).container("csi-attacher") }
	before := attacher().ContainerID
	server, err := url.Parse(os.Getenv("CLUSTER_API"))
	t.must(err)
	rule := func(verb string) {
		t.run("", "ip", "rule", verb, "from", server.Host, "to", replica.Status.PodIP, "blackhole")
	}
	rule("add")
	t.await("the attacher that was cut off has exited", func() bool {
		now := attacher()
		return now.ContainerID != before || now.State.Running == nil
	})
	t.awaitLeader(standby)
	return func() { rule("delete") }
}
