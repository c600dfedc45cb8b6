//go:build cluster

package cluster

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// quotaManifests have a controller of two replicas, whose provisioners elect a leader. Kustomize
// renames all that inject has made, so the brokers have to find their ConfigMap.
func (t *trial) quotaManifests() string {
	t.Helper()
	module := t.file("quota.wasm", "")
	t.run("", "env", "GOOS=wasip1", "GOARCH=wasm", "go", "build", "-trimpath", "-buildvcs=false", "-buildmode=c-shared", "-ldflags=-s -w",
		"-o", module, "../../plugins/examples/quota")
	t.Spec.controllerConfig = "policies: [{wasm: quota.wasm, timeout: 30s, settings: {volumes: 2}}]"
	const provisioner = "--csi-address=/csi/csi.sock, --retry-interval-max=5s,"
	t.file("driver.yaml", t.inject(strings.NewReplacer(
		"strategy: {type: Recreate}", "replicas: 2\n  strategy: {rollingUpdate: {maxSurge: 2}}",
		"serviceAccountName: controller", "serviceAccountName: controller\n      terminationGracePeriodSeconds: 2",
		provisioner, provisioner+" --extra-create-metadata, --leader-election, --leader-election-retry-period=1s,"+
			" --leader-election-renew-deadline=6s, --leader-election-lease-duration=8s",
	).Replace(t.render("controller", t))))
	return t.kubectl("kustomize", filepath.Dir(t.file("kustomization.yaml", "{resources: [driver.yaml], namePrefix: prod-}")))
}

// awaitProvisioner returns the controller's pods and the one that leads, once none of the gone ones is left.
func (t *trial) awaitProvisioner(gone ...string) (pods []string, leader string) {
	t.Helper()
	t.await("two replicas run, and one of them leads", func() bool {
		pods = nil
		for _, p := range list[pod](t, "pods?labelSelector=app=controller") {
			pods = append(pods, p.Metadata.Name)
		}
		i := slices.IndexFunc(pods, t.provisions)
		if i < 0 || len(pods) != 2 || slices.ContainsFunc(pods, func(name string) bool { return slices.Contains(gone, name) }) {
			return false
		}
		leader = pods[i]
		return t.pod(pods[1-i]).ready() // or it would be the one to go
	})
	return pods, leader
}

// provisions reads the pod's log, since a provisioner's identity does not name its pod.
func (t *trial) provisions(name string) bool {
	out, _ := try("", "kubectl", "-n", t.Name, "logs", name, "-c", "csi-provisioner")
	return strings.Contains(strings.ToLower(out.stdout), "successfully acquired lease")
}

func TestAQuotaLastsAcrossARolloutAndAChangeOfLeader(test *testing.T) {
	test.Parallel()
	t := newTrial(test, "quota", true, spec{Controller: true})
	manifests := t.quotaManifests()
	claim := func(name string) {
		t.apply(strings.Replace(t.render("claim", app{Trial: t, Claim: name}), "storageClassName: ", "storageClassName: prod-", 1))
	}
	bound := func() (n int) {
		for _, c := range list[struct{ Status struct{ Phase string } }](t, "persistentvolumeclaims") {
			if c.Status.Phase == "Bound" {
				n++
			}
		}
		return n
	}
	expectFull := func(name string) {
		t.Helper()
		claim(name)
		t.awaitWarning(name, "ProvisioningFailed", "has 2 of its 2 volumes")
		t.expect(len(t.volumes()) == 2, "the storage has %d volumes", len(t.volumes()))
	}

	t.apply(manifests)
	claim("first")
	claim("second")
	t.await("two claims are bound", func() bool { return bound() == 2 })
	expectFull("third")

	old, _ := t.awaitProvisioner()
	t.apply(manifests)
	// The module's ConfigMap is too large to be applied on the client's side.
	const notes = "prod-csiward-deployment-controller.notes"
	forNotes := strings.Join(slices.DeleteFunc(strings.Split(manifests, "\n---\n"), func(document string) bool {
		return !strings.Contains(document, "\n  name: "+notes+"\n")
	}), "\n---\n")
	for range 2 {
		t.run(forNotes, "kubectl", "apply", "-f", "-")
	}
	t.kubectl("rollout", "restart", "deployment/prod-controller")
	pods, leader := t.awaitProvisioner(old...)
	expectFull("after-rollout")

	// The leader's pod is the one to go, and has no replacement, so the standby takes over.
	t.kubectl("annotate", "pod", leader, "controller.kubernetes.io/pod-deletion-cost=-1")
	t.kubectl("scale", "deployment/prod-controller", "--replicas=1")
	t.await("the leader has gone", func() bool { return t.pod(leader).Metadata.UID == "" })
	expectFull("after-handover")
	standby := pods[1-slices.Index(pods, leader)]
	told := t.kubectl("exec", standby, "-c", "csiward", "--", "csiward", "explain", t.claimedVolume("first"))
	t.expect(strings.Contains(told, "= 1, created"), "the new leader does not show the note:\n%s", told)

	t.kubectl("delete", "pvc", "first")
	t.await("one of the waiting claims gets the place", func() bool { return bound() == 2 })
	expectFull("last")

	t.kubectl("delete", "configmap", notes)
	t.apply(forNotes)
	t.await("status says that the notes are lost", func() bool {
		return strings.Contains(t.kubectl("exec", standby, "-c", "csiward", "--", "csiward", "status"), "has lost its notes")
	})
	t.expect(len(t.volumes()) == 2, "the storage has %d volumes", len(t.volumes()))
	t.kubectl("annotate", "--overwrite", "configmap", notes, "csiward/notes=reset")
	t.await("the quota starts from nothing", func() bool { return bound() == 4 })
}

// claimedVolume is the name under which a claim's volume was created.
func (t *trial) claimedVolume(claim string) string {
	return get[struct{ Spec struct{ VolumeName string } }](t, "/api/v1/namespaces/"+t.Name+"/persistentvolumeclaims/"+claim).Spec.VolumeName
}
