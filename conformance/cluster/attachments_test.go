//go:build cluster

package cluster

import (
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/backend"
)

func (t *trial) detachOutOfBand() {
	t.must(t.Backend.Update(func(state *backend.State) error {
		for _, volume := range state.Volumes {
			clear(volume.Attachments)
		}
		return nil
	}))
}

func TestADiskDetachedOutOfBandIsAttachedAgain(t *testing.T) {
	hetzner := spec{Controller: true, Lists: true, RealName: "csi.hetzner.cloud", Habits: "noStage,needsAttach", controllerConfig: "policies: [{profile: auto}]"}
	bothWays(t, "reattach", hetzner, func(t *trial) {
		t.start(app{Name: "db", Claim: "data"})
		t.expect(t.attachedTo() == "machine-1", "the disk is attached to %q", t.attachedTo())
		t.detachOutOfBand()
		created := time.Now()
		t.create(app{Name: "next", Claim: "data"})
		t.awaitWarning("next", "FailedMount", "does not exist")
		if t.broker {
			// The regular repeat is hours away.
			t.awaitRunning("next")
			t.Logf("the pod ran %s after it was created", time.Since(created).Round(100*time.Millisecond))
		} else {
			t.stays("the pod waits", func() bool { return !t.pod("next").ready() && t.attachedTo() == "" })
		}
		t.removeCleanly("next")

		// No mount fails now. With no controller at the time, only a broker with an empty journal can repair this one.
		t.kubectl("scale", "deployment/controller", "--replicas=0")
		t.awaitNoPods("app=controller")
		t.detachOutOfBand()
		t.Spec.controllerConfig = "policies: [{profile: auto}, {use: attachments, settings: {reassertEvery: 5s}}]"
		t.install()
		t.kubectl("scale", "deployment/controller", "--replicas=1")
		t.awaitDriver()
		if t.broker {
			t.await("the disk is attached again", func() bool { return t.attachedTo() == "machine-1" })
		} else {
			t.stays("the disk is detached", func() bool { return t.attachedTo() == "" })
		}

		t.removeCleanly("db")
		t.awaitNoVolumeAttachment()
		t.stays("the disk is detached with its pod gone", func() bool { return t.attachedTo() == "" })
	})
}

func (t *trial) awaitNoVolumeAttachment() {
	t.Helper()
	t.await("Kubernetes takes the disk for detached", func() bool { return len(t.volumeAttachments()) == 0 })
}

// volumeAttachments returns the node of each of the driver's VolumeAttachments.
func (t *trial) volumeAttachments() (nodes []string) {
	t.Helper()
	type attachment struct {
		Spec struct{ Attacher, NodeName string }
	}
	for _, a := range get[struct{ Items []attachment }](t, "/apis/storage.k8s.io/v1/volumeattachments").Items {
		if a.Spec.Attacher == t.Driver() {
			nodes = append(nodes, a.Spec.NodeName)
		}
	}
	return nodes
}
