//go:build long

package proof

import (
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
)

func TestG8CredentialsInAVolumesContextAreStoredNowhere(t *testing.T) {
	t.Parallel()
	const key, password = "k-" + marker + "-4", "p-" + marker + "-5"
	spec := enforcing("{profile: auto}",
		// A teardown has no context of its own, so this matches on the record's.
		`{name: busy, use: errors, match: {methods: [NodeUnpublishVolume], volumeContext: {tier: gold, options: "vers=3,*", s3-secret-access-key: "*"}},`+
			` settings: {rules: [{codes: [Internal], to: ResourceExhausted}]}}`,
		`{name: reader, rules: [{methods: [NodeStageVolume], when: 'request.volume_context["s3-secret-access-key"].endsWith("-4")', report: it has the key}]}`)
	spec.Flags, spec.Metrics = []string{"-v", "5"}, true
	withAndWithoutBroker(t, soundDriver(), spec, func(n *node) {
		context := map[string]string{"tier": "gold", "s3-secret-access-key": key, "options": "vers=3,password=" + password + ",hard"}
		quoting := func(method string) cue.Cue {
			return cue.Cue{Fault: cue.Fail, Method: method, Times: 1, Message: "on cue: neither " + key + " nor " + password + " is accepted"}
		}
		pod := n.newPod("web", caller.Volume{Context: context})
		pod.Volume.Context = context
		n.must(attachTo(n.ctx, n.conn, pod.Volume))
		n.cue(quoting(stage), quoting(publish), cue.Cue{Fault: cue.Fail, Method: unpublish, Times: 1})
		n.expectRefused(pod, "on cue")
		n.expectRefused(pod, "on cue")
		n.expectWorks(pod)
		err := n.kubelet.Delete(n.ctx, pod)
		if err == nil || strings.Contains(err.Error(), `policy "busy"`) != (n.broker != nil) {
			n.t.Errorf("the unpublish ended with %v", err)
		}
		if n.broker != nil {
			if text := n.command("explain", pod.Volume.ID); !strings.Contains(text, "it has the key") {
				n.t.Errorf("a rule could not read the live request:\n%s", text)
			}
			leaks := n.leaks(pod.Volume.ID)
			if cases := n.command("explain", pod.Volume.ID, "-o", "cases"); len(leaks) > 0 || hasMarker([]byte(cases)) || !strings.Contains(cases, "vers=3") {
				n.t.Errorf("%s\n%s", strings.Join(leaks, "\n"), cases)
			}
		}
		n.must(n.kubelet.Delete(n.ctx, pod))
	})
}
