//go:build cluster

package cluster

import (
	"encoding/json"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
)

// The config names the PV, and leaves kubernetes.volumes off.
const keepLabelled = `policies:
  - profile: auto
  - use: retry
  - name: keep
    rules:
      - methods: [DeleteVolume]
        when: '"keep" in facts.persistent_volume.labels'
        reject: {code: FailedPrecondition, message: its PV has the label keep}
`

// provision makes a claim, and returns its PV's name and its volume's ID.
func (t *trial) provision(claim string) (pv, id string) {
	t.Helper()
	t.apply(t.render("claim", app{Trial: t, Claim: claim}))
	t.await(claim+" is bound", func() bool {
		pv = t.kubectl("get", "pvc", claim, "-o", "jsonpath={.spec.volumeName}")
		return pv != ""
	})
	return pv, t.kubectl("get", "pv", pv, "-o", "jsonpath={.spec.csi.volumeHandle}")
}

func (t *trial) controllerCommand(args ...string) (output, error) {
	return try("", append([]string{"kubectl", "-n", t.Name, "exec", "deployment/controller", "-c", "csiward", "--", "csiward"}, args...)...)
}

// awaitRefusals waits until the provisioner has asked twice more for the volume's delete, and heard these words.
func (t *trial) awaitRefusals(id, words string) {
	t.Helper()
	count := func() (refusals int) {
		t.expect(t.volumes()[id] != nil, "the volume was deleted, where the provisioner should hear %q", words)
		var story struct {
			Volumes []struct {
				Calls []struct {
					Message string
					Count   int
				}
			}
		}
		out, _ := t.controllerCommand("explain", id, "-o", "json") // it fails while the broker starts
		_ = json.Unmarshal([]byte(out.stdout), &story)
		for _, volume := range story.Volumes {
			for _, call := range volume.Calls {
				if strings.Contains(call.Message, words) {
					refusals += call.Count
				}
			}
		}
		return refusals
	}
	before := count()
	t.await("the provisioner hears twice that "+words, func() bool { return count() >= before+2 })
}

func TestAProtectedVolumeSurvivesABypassAnOutageAndATypo(t *testing.T) {
	bothWays(t, "protect", spec{Controller: true, controllerConfig: keepLabelled}, func(t *trial) {
		pv, kept := t.provision("kept")
		_, plain := t.provision("plain")
		t.kubectl("label", "pv", pv, "keep=yes")
		t.kubectl("delete", "pvc", "--all")
		t.await("the plain volume is deleted", func() bool { return t.volumes()[plain] == nil })
		if !t.broker {
			t.await("the labelled volume is deleted too", func() bool { return t.volumes()[kept] == nil })
			return
		}
		command := func(args ...string) string {
			out, err := t.controllerCommand(args...)
			t.must(err)
			return out.stdout
		}
		t.awaitRefusals(kept, "has the label keep")
		t.expectWords(command("doctor"), "Nothing is wrong")

		command("bypass", "on")
		t.awaitRefusals(kept, "has the label keep")
		command("bypass", "off")

		server, err := url.Parse(os.Getenv("CLUSTER_API"))
		t.must(err)
		address := t.kubectl("get", "pods", "-l", "app=controller", "-o", "jsonpath={.items[0].status.podIP}")
		t.run("", "ip", "rule", "add", "from", server.Host, "to", address, "blackhole")
		t.awaitRefusals(kept, "PV cannot be read")
		t.run("", "ip", "rule", "delete", "from", server.Host, "to", address, "blackhole")

		// inject would refuse the typo.
		injected := t.inject(t.render("driver", t))
		t.apply(strings.Replace(injected, "use: retry", "use: retyr", 1))
		t.kubectl("delete", "pod", "-l", "app=controller")
		t.awaitRefusals(kept, "the config file is bad")
		pods := list[pod](t, "pods?labelSelector=app=controller")
		t.expect(!slices.ContainsFunc(pods, pod.ready), "a controller without its policies is ready")

		t.apply(injected)
		t.resync(pods[0].Metadata.Name)
		t.awaitRefusals(kept, "has the label keep")
		t.awaitDriver()
		t.kubectl("label", "pv", pv, "keep-")
		t.await("the volume is deleted once its label is gone", func() bool { return t.volumes()[kept] == nil })
	})
}

// The driver fills a volume that is not in memory. Nothing tells generic so, and it lets go after three calls.
func TestAnOwnProfileCuresADriverThatHasNoShippedOne(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{"generic": "", "own": "v1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			trial := newTrial(t, name+"-profile", true, spec{Habits: "durable", nodeConfig: "policies: [{profile: auto}]\n"})
			if name == "own" {
				trial.file("acme.yaml", "title: Acme\ndrivers: ["+trial.Driver()+"]\nnode: [{use: rollback, settings: {fills: true}}]\n")
				trial.Spec.nodeConfig += "profiles: [acme.yaml]\n"
			}
			trial.install()
			trial.awaitDriver()
			trial.cue(`[{fault: failAfterMount, method: NodePublishVolume, times: 4}, {fault: trustMount}]`)
			trial.start(app{Name: "web"})
			got := trial.read("web")
			trial.expect(got == want, "the pod started with %q", got)
		})
	}
}
