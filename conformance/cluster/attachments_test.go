//go:build cluster

package cluster

import (
	"testing"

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
	const config = "{kubernetes: {attachments: true}, policies: [{use: attachments, settings: {reassertEvery: 5s}}]}"
	bothWays(t, "reattach", spec{Controller: true, controllerConfig: config}, func(t *trial) {
		check := func() {
			t.Helper()
			if t.broker {
				t.await("the disk is attached again", func() bool { return t.attachedTo() == "machine-1" })
			} else {
				t.stays("the disk is detached", func() bool { return t.attachedTo() == "" })
			}
		}
		t.start(app{Name: "db", Claim: "data"})
		t.expect(t.attachedTo() == "machine-1", "the disk is attached to %q", t.attachedTo())
		t.detachOutOfBand()
		check()

		// With no controller at the time, only a broker with an empty journal can repair this one.
		t.kubectl("scale", "deployment/controller", "--replicas=0")
		t.awaitNoPods("app=controller")
		t.detachOutOfBand()
		t.kubectl("scale", "deployment/controller", "--replicas=1")
		t.awaitDriver()
		check()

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
