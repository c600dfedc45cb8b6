//go:build long

package proof

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// listsWithoutNodes is a driver whose profile has attachments, and whose own list shows no attachment.
func listsWithoutNodes() harness.DriverSpec {
	return harness.DriverSpec{Flags: []string{"--name", "io.openebs.csi-mayastor", "--without=LIST_VOLUMES_PUBLISHED_NODES"}}
}

// latest is the node's newest connection, so that an attacher's record outlasts its pod, as the cluster's does.
type latest struct {
	grpc.ClientConnInterface
	n *node
}

func (l latest) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	return l.n.conn.Invoke(ctx, method, request, reply, options...)
}

// newControllerPod attaches volumes, and then starts an attacher that knows of them, with or without a
// broker whose journal is empty. reconcile lists once, and says how many attaches that has called for.
func newControllerPod(t *testing.T, broker func(*node, []caller.Volume)) (n *node, reconcile func() (repeats int, err error)) {
	n = newNode(t)
	n.startDriver(listsWithoutNodes())
	n.connect()
	volumes := make([]caller.Volume, 20)
	for i := range volumes {
		volumes[i] = n.volume(fmt.Sprint("data-", i), caller.Volume{})
	}
	attacher, err := caller.NewAttacher(n.ctx, latest{n.conn, n})
	n.must(err)
	for _, v := range volumes {
		n.must(attacher.Attach(n.ctx, v, nodeID))
	}
	if broker != nil {
		broker(n, volumes)
		n.connect()
	}
	restarted, err := caller.NewAttacher(n.ctx, n.conn)
	n.must(err)
	attacher.Lists = restarted.Lists
	return n, func() (int, error) {
		before := len(n.received().To(attach))
		err := attacher.Reconcile(n.ctx)
		return len(n.received().To(attach)) - before, err
	}
}

func TestAProfilesAttachmentsCallsForNoFloodOfAttaches(t *testing.T) {
	t.Parallel()
	expect := func(t *testing.T, reconcile func() (int, error), most int, words string) {
		t.Helper()
		if repeats, err := reconcile(); repeats > most || (err == nil) != (words == "") || !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("a listing called for %d attaches and ended with %v, want at most %d and %q", repeats, err, most, words)
		}
	}
	t.Run("direct", func(t *testing.T) {
		t.Parallel()
		_, reconcile := newControllerPod(t, nil)
		expect(t, reconcile, 0, "")
	})
	t.Run("with no token", func(t *testing.T) {
		t.Parallel()
		_, reconcile := newControllerPod(t, func(n *node, _ []caller.Volume) {
			n.startBroker(harness.BrokerSpec{Policies: []string{"{profile: auto}"}})
		})
		expect(t, reconcile, 0, "")
	})
	t.Run("with a token", func(t *testing.T) {
		t.Parallel()
		var forbidden atomic.Bool
		forbidden.Store(true)
		var spec harness.BrokerSpec
		n, reconcile := newControllerPod(t, func(n *node, volumes []caller.Volume) {
			spec = harness.BrokerSpec{Wrapper: []string{"env", "KUBECONFIG=" + n.serveAttachments(volumes, &forbidden)}, Policies: []string{"{profile: auto}"}}
			n.startBroker(spec)
		})
		expect(t, reconcile, 0, "VolumeAttachments are not known")
		n.wait("status to name the rule", func() bool { return hasLine(n.command("status"), "NOT WORKING", "resources: [volumeattachments]") })
		forbidden.Store(false)
		n.wait("the cluster's attachments", func() bool { return strings.Contains(n.command("status"), "Kubernetes attachments: on") })
		const perListing = 10
		expect(t, reconcile, perListing, "")

		for _, scope := range [][]string{nil, {"--policy", "attachments"}} {
			n.command(slices.Concat([]string{"bypass", "on"}, scope)...)
			expect(t, reconcile, 0, "would make it repeat every attach")
			n.command(slices.Concat([]string{"bypass", "off"}, scope)...)
			expect(t, reconcile, perListing, "")
		}

		spec.Instances, spec.Policies = []string{n.Path("csi", "*.sock")}, []string{"{profile: auto, mode: observe}"}
		n.must(n.broker.Configure(spec))
		n.wait("the reload", func() bool { return hasLine(n.command("status"), "attachments", "observe") })
		expect(t, reconcile, 0, "would make it repeat every attach")
		// Any other caller gets the driver's own list.
		n.connect()
		if got := n.listed(); got != 20 {
			t.Errorf("a new connection's list has %d volumes", got)
		}
	})
}

func (n *node) listed() int {
	n.t.Helper()
	page, err := csi.NewControllerClient(n.conn).ListVolumes(n.ctx, &csi.ListVolumesRequest{})
	n.must(err)
	return len(page.GetEntries())
}
