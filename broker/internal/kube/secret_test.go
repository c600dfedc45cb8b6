//go:build long

package kube_test

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
)

func TestG8NoEventHoldsASecret(t *testing.T) {
	const marker = "Zq7markerXw4"
	s := newSite(t)
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", s.path("tattler"), "./testdata/tattler").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s.serve(`kubernetes: {events: true}
policies:
- {exec: tattler, grants: secrets, timeout: 1m, match: {volumeIds: [reason, refused, echo, panic, log, exit]}}
- {exec: tattler, grants: secrets, timeout: 1m, match: {volumeIds: observed}, name: watcher, mode: observe}
- {use: errors, settings: {rules: {methods: ControllerUnpublishVolume, message: cannot, to: OK}}}
`)
	// The long one does not fit whole in the text of a module's failure.
	secrets := map[string]string{"key": "s-" + marker + "-1", "long": strings.Repeat(marker+"+", 100)}
	for _, volume := range []string{"reason", "observed", "refused", echoing, "panic", "log"} {
		request := &csi.ControllerPublishVolumeRequest{
			VolumeId: volume, NodeId: "n", VolumeCapability: capability(), Secrets: secrets,
			VolumeContext: map[string]string{"csi.storage.k8s.io/serviceAccount.tokens": `{"vault":{"token":"t-` + marker + `-2"}}`},
		}
		request.VolumeCapability.GetMount().MountFlags = []string{"password=f-" + marker + "-3"}
		_, _ = s.ControllerPublishVolume(t.Context(), request)
	}
	// The program dies with the secrets of an earlier call on its stderr.
	_, _ = s.ControllerPublishVolume(t.Context(), &csi.ControllerPublishVolumeRequest{VolumeId: "exit", NodeId: "n", VolumeCapability: capability()})
	_, err := s.ControllerUnpublishVolume(t.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: echoing, NodeId: "n", Secrets: secrets})
	must(t, err)

	for _, want := range []struct{ reason, volume, words string }{
		{"PolicyDecided", "reason", "[redacted]"},
		{"PolicyObserved", "observed", "[redacted]"},
		{"DecisionRefused", "refused", "[redacted]"},
		{"PolicyDecided", echoing, "[redacted]"},
		{"ErrorHidden", echoing, "[redacted]"},
		{"PolicyBroke", "panic", "panic: "},
		{"PolicyBroke", "exit", "the program died"},
	} {
		s.await(want.reason+" of "+want.volume+" says "+want.words, func() bool {
			return slices.ContainsFunc(s.api.written(), func(e corev1.Event) bool {
				return e.Reason == want.reason && strings.Contains(e.Message, `volume "`+want.volume+`"`) && strings.Contains(e.Message, want.words)
			})
		})
	}
	for _, e := range s.api.written() {
		complete, err := json.Marshal(e)
		must(t, err)
		if strings.Contains(string(complete), marker) {
			t.Errorf("the marker is in an Event: %s", complete)
		}
	}
	equal(t, s.log.count(marker), 0)
}
