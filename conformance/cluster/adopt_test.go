//go:build cluster

package cluster

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

const (
	brokerProgram, driverProgram = "csiward", "faultdriver"
	// hidden is a directory of the node that the chart does not show the broker unless it is told to.
	hidden = "/var/lib/hidden"
)

// adoption is a release of the chart without a driverName, and drivers whose manifests are applied once.
type adoption struct {
	// The trial has the release's namespace, and no driver.
	*trial
	// disk has inline volumes, and gets policies that enforce. bucket is FUSE, has claims and no podInfoOnMount, and has its
	// socket outside kubelet's plugins. Each has a pod web, and short pods that start one after another.
	disk, bucket *trial
	// plain is like disk, and excepted. elsewhere has its socket in hidden.
	plain, elsewhere *trial
}

// An adopting release reaches every driver of the cluster, so this runs alone, and its cases are steps.
func TestAdopt(test *testing.T) {
	inline := spec{Republish: true, SlowStart: true}
	a := adoption{
		trial:     newTrial(test, "adopt", true, spec{}),
		disk:      newTrial(test, "adopt-disk", true, inline),
		bucket:    newTrial(test, "adopt-bucket", true, spec{Controller: true, NoPodInfo: true, Habits: "fuse", Sockets: "/var/lib/kubelet/csi-plugins"}),
		plain:     newTrial(test, "adopt-disk", false, inline),
		elsewhere: newTrial(test, "adopt-elsewhere", true, spec{Sockets: hidden}),
	}
	test.Cleanup(a.uninstall)
	a.startDrivers()

	a.undisturbed("the install", func(a adoption) { a.upgrade("--set", "adopt.except={"+a.plain.Driver()+"}") })
	a.step("observes", adoption.observes)
	a.undisturbed("a change of policies", adoption.enforce)
	// The steps, each of which can run alone.
	a.step("cures", adoption.cures)
	a.step("names", adoption.namesPods)
	a.step("plugin", adoption.answersThePlugin)
	a.step("confined", adoption.readsNoToken)
	a.step("bad value", func(a adoption) { a.undisturbed("a bad upgrade", adoption.refusesABadValue) })
	a.step("upgrade", func(a adoption) { a.undisturbed("the upgrade", adoption.learnsOfAFolder) })
	a.step("neighbours", adoption.leavesOtherBrokersAlone)
	a.step("killed", adoption.survivesAKill)
	a.step("crash-looping", adoption.survivesACrashLoop)
	a.step("force-deleted", adoption.survivesAForcedDelete)
	a.step("paused", adoption.survivesAPause)
	a.step("stopped", adoption.survivesAStop)
	a.step("kubelet", adoption.survivesARestartOfKubelet)
	a.step("driver's container", adoption.bridgesARestartedContainer)
	a.step("driver's pod", adoption.bridgesAReplacedPod)
	a.step("uninstall", func(a adoption) { a.undisturbed("the uninstall", adoption.leavesNothing) })
	a.step("unfit", adoption.isHarmlessWhereItCannotAdopt)
}

// step runs a subtest, unless one has failed and may have left the cluster in any state.
func (a adoption) step(name string, play func(adoption)) {
	if a.Failed() {
		return
	}
	a.TB.(*testing.T).Run(name, func(test *testing.T) { //nolint:errcheck // only a test adopts
		in := func(t trial) *trial {
			t.TB = test
			return &t
		}
		play(adoption{in(*a.trial), in(*a.disk), in(*a.bucket), in(*a.plain), in(*a.elsewhere)})
	})
}

func (a adoption) busy() []*trial { return []*trial{a.disk, a.bucket} }

func (a adoption) startDrivers() {
	all := append(a.busy(), a.plain, a.elsewhere)
	each(all, (*trial).finishPull)
	each(all, (*trial).installPlain)
	each(all, (*trial).awaitDriver)
	claims := map[*trial]string{a.bucket: "data"}
	each(a.busy(), func(t *trial) { t.create(app{Name: "web", Claim: claims[t]}) })
	each(a.busy(), func(t *trial) { t.awaitRunning("web") })
	_, err := a.bucket.shell("web", "printf v1 >/data/content")
	a.must(err)
	each(a.busy(), func(t *trial) { t.apply(t.render("churn", app{Trial: t, Name: "churn", Claim: claims[t]})) })
}

func (t *trial) finishPull() {
	t.must(os.WriteFile(filepath.Join(t.Backend.Dir(), "pulled"), nil, 0o600))
}

// nodeCgroup is the root of the node's cgroup v2, which run.sh made. Only the machine's own root lacks cgroup.type.
func (t *trial) nodeCgroup() string {
	t.Helper()
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(filepath.Join(dir, "cgroup.type")); err == nil {
			return dir
		}
	}
	t.Fatal("the node has no cgroup v2 of its own")
	return ""
}

func (a adoption) tryHelm(values ...string) error {
	_, err := try("", append([]string{
		"helm", "upgrade", "--install", "csiward", chart, "-n", a.Name, "--reuse-values", "--set", image, "--set", "adopt.cgroup=" + a.nodeCgroup(),
	}, values...)...)
	return err
}

func (a adoption) upgrade(values ...string) {
	a.Helper()
	a.must(a.tryHelm(values...))
	a.awaitAdopted()
}

// awaitAdopted returns the broker's process.
func (a adoption) awaitAdopted() int {
	a.Helper()
	a.chartPod()
	a.bucket.awaitReached(brokerProgram)
	return a.disk.awaitReached(brokerProgram)
}

func (a adoption) uninstall() {
	if a.Failed() {
		a.describe()
	}
	a.run("", "helm", "uninstall", "csiward", "-n", a.Name, "--ignore-not-found")
	a.kubectl("wait", "--for=delete", "pods", "--selector=app.kubernetes.io/name=csiward", "--timeout="+patience.String())
}

// awaitChurn waits until a further short pod has found its data with each driver. None may ever have missed it.
func (a adoption) awaitChurn() {
	a.Helper()
	done := func(t *trial) int {
		job := get[struct{ Status struct{ Succeeded int } }](t, "/apis/batch/v1/namespaces/"+t.Name+"/jobs/churn")
		for _, p := range list[pod](t, "pods?labelSelector=job-name=churn&fieldSelector=status.phase=Failed") {
			end := p.container("app").State.Terminated
			t.expect(p.Metadata.Labels.Interrupted != "" && end.Reason == "StartError", "%s did not get its data: %+v", p.Metadata.Name, end)
		}
		return job.Status.Succeeded
	}
	disk, bucket := done(a.disk), done(a.bucket)
	a.await("pods keep starting", func() bool { return done(a.disk) > disk && done(a.bucket) > bucket })
}

// markInterrupted excuses the short pod that is starting now from a StartError. Kubelet's end cancels the start of a container,
// broker or not. A dead mount gives that error too, so no other pod is excused.
func (t *trial) markInterrupted() {
	t.kubectl("label", "pods", "--selector=job-name=churn", "--field-selector=status.phase!=Succeeded", "interrupted=true")
}

func (t *trial) failedMounts() []event {
	return list[event](t, "events?fieldSelector=reason=FailedMount")
}

// watchWeb returns a check that the long-running pod has kept its container, its mount and its data.
func (t *trial) watchWeb() func() {
	before := t.pod("web")
	return func() {
		t.Helper()
		t.expect(t.pod("web").container("app").ContainerID == before.container("app").ContainerID, "web was restarted")
		t.expect(t.mounted(before.Metadata.UID), "web's volume is not mounted")
		for _, c := range t.calls(unpublish) {
			t.expect(!strings.Contains(c.Path, before.Metadata.UID), "web's volume was unpublished")
		}
		t.expect(len(t.calls(unstage)) == 0, "web's volume was unstaged")
		_, err := t.shell("web", "echo >>/data/probe && { grep -q v1 /data/content || { sleep 1; grep -q v1 /data/content; }; }")
		t.must(err)
	}
}

// watchDriver returns a check that no container of the driver has restarted, and that kubelet has not lost the driver.
func (t *trial) watchDriver() func() {
	containers := func() (ids []string) {
		for _, p := range list[pod](t, "pods?labelSelector=app%20in%20(node,controller)") {
			for _, c := range p.Status.ContainerStatuses {
				t.expect(c.State.Running != nil, "%s of %s does not run", c.Name, p.Metadata.Name)
				ids = append(ids, c.ContainerID)
			}
		}
		return ids
	}
	before, outages := containers(), t.watchRegistration()
	return func() {
		t.Helper()
		t.expect(len(before) > 0 && slices.Equal(containers(), before), "a container of the driver has restarted")
		t.expect(len(outages()) == 0, "the driver was deregistered")
	}
}

// harmless makes a change while pods keep starting, and checks that the drivers and the running pods are as before.
func (a adoption) harmless(change func()) {
	a.Helper()
	checks := []func(){a.disk.watchDriver(), a.bucket.watchDriver(), a.disk.watchWeb(), a.bucket.watchWeb()}
	change()
	a.awaitChurn()
	for _, check := range checks {
		check()
	}
}

// undisturbed is harmless, and fails no mount either.
func (a adoption) undisturbed(what string, change func(adoption)) {
	a.Helper()
	if a.Failed() {
		a.FailNow()
	}
	before := slices.Concat(a.disk.failedMounts(), a.bucket.failedMounts())
	a.harmless(func() { change(a) })
	for _, e := range slices.Concat(a.disk.failedMounts(), a.bucket.failedMounts()) {
		a.expect(slices.Contains(before, e), "%s failed a mount of %s: %s", what, e.InvolvedObject.Name, e.Message)
	}
}

// createCued makes a pod whose inline volume alone meets the cues, in which ID stands for the volume's. It returns a function that replaces them.
func (t *trial) createCued(name, cues string) (id string, cue func(string)) {
	t.Helper()
	id = fmt.Sprintf("csi-%x", sha256.Sum256([]byte(t.create(app{Name: name, Gated: true}).Metadata.UID+"data")))
	driver := t.nodePod().Metadata.Name
	cue = func(cues string) { t.cuePod(driver, strings.ReplaceAll(cues, "ID", "volumeId: "+id)) }
	cue(cues)
	t.kubectl("patch", "pod", name, "--patch", `{"spec": {"schedulingGates": null}}`)
	return id, cue
}

const failsHalfWay = "[{ID, fault: failAfterMount, method: NodePublishVolume, times: 1}, {ID, fault: trustMount}]"

func (a adoption) observes() {
	a.disk.createCued("observed", failsHalfWay)
	a.disk.awaitRunning("observed")
	a.expect(a.disk.read("observed") == "", "the default policies changed a publish")
	a.disk.awaitWarning("observed", "PolicyObserved", "rollback")
	a.disk.remove("observed")
}

func (a adoption) enforce() {
	broker := a.chartPod()
	// The driver may be slow to start on a busy machine.
	a.upgrade("--set-json", `drivers=[{"name": "`+a.disk.Driver()+`", "policies": [{"profile": "auto"}], "waitForDriver": "110s"}]`)
	a.awaitModes(broker, "enforce observe")
	a.expect(a.chartPod().container("csiward").ContainerID == broker.container("csiward").ContainerID, "a change of policies restarted the broker")
}

func (a adoption) cures() {
	sides := []*trial{a.plain, a.disk}
	each(sides, func(t *trial) { t.createCued("cured", failsHalfWay) })
	each(sides, func(t *trial) {
		t.awaitRunning("cured")
		got := t.read("cured")
		t.expect(got == either(t, "", "v1"), "the pod started with %q", got)
		t.remove("cured")
	})
	a.disk.awaitWarning("cured", "PolicyDecided", "rollback")
}

func (a adoption) refusesABadValue() {
	config := func() string { return a.kubectl("get", "configmap/csiward", "-o", "jsonpath={.data}") }
	before, broker := config(), a.awaitAdopted()
	err := a.tryHelm("--set", "logLevel=2", "--set-json", `drivers=[{"name": "a.example", "policies": ["retyr"]}]`)
	a.expect(err != nil && strings.Contains(err.Error(), `did you mean`), "an upgrade with a misspelt policy gave %v", err)
	a.expect(config() == before && a.awaitAdopted() == broker, "the failed upgrade changed the release")

	err = a.tryHelm("--set-json", "drivers=[]", "--set-json", "adopt.except=[]", "--set", "driverName=a.example,adopt.cgroup=/sys/fs/cgroup")
	a.expect(err != nil && strings.Contains(err.Error(), "another release name"), "an upgrade to the other layout gave %v", err)
}

type adoptionStatus struct {
	Problem string
	Drivers []struct{ Name, Reason, Why string }
}

func (a adoption) adoptionStatus() adoptionStatus {
	var status struct{ Adoption adoptionStatus }
	a.must(json.Unmarshal([]byte(a.kubectl("exec", a.chartPod().Metadata.Name, "--", "csiward", "status", "-o", "json")), &status))
	return status.Adoption
}

// awaitReason waits until the broker's status gives the reason for a driver, and returns the text with it.
func (a adoption) awaitReason(t *trial, reason string) (why string) {
	a.Helper()
	a.await(t.Driver()+" has the reason "+strconv.Quote(reason), func() bool {
		for _, d := range a.adoptionStatus().Drivers {
			if d.Name == t.Driver() && d.Reason == reason {
				why = d.Why
				return true
			}
		}
		return false
	})
	return why
}

// A further folder changes the pod, so this is an upgrade with a handover.
func (a adoption) learnsOfAFolder() {
	a.expectWords(a.awaitReason(a.elsewhere, "unreachable"), a.elsewhere.SocketDir(), "socketDirs")
	a.elsewhere.awaitReached(driverProgram)
	old, stop := a.awaitAdopted(), a.disk.keepCalling(patience)
	a.upgrade("--set", "adopt.socketDirs={"+hidden+"}")
	a.expect(a.elsewhere.awaitReached(brokerProgram) != old, "the broker was not replaced")
	made, lost := stop()
	a.expect(len(lost) == 0, "%d of %d calls were lost in the handover", len(lost), made)
}

func (a adoption) leavesOtherBrokersAlone() {
	sidecar, registered := newTrial(a.TB, "adopt-sidecar", true, spec{}), newTrial(a.TB, "adopt-chart", true, spec{NoRegistrar: true})
	sidecar.install()
	registered.installPlain()
	registered.helmUpgrade()
	sidecar.awaitDriver()
	registered.awaitChart()
	both := []*trial{sidecar, registered}
	each(both, func(t *trial) { t.create(app{Name: "web"}) })
	each(both, func(t *trial) {
		a.awaitReason(t, "has-broker")
		t.awaitRunning("web")
		t.expect(t.read("web") == "v1", "the pod started without its data")
	})
	each(both, func(t *trial) { t.removeCleanly("web") })
}

// programs counts those that run in kubelet's connects.
func (a adoption) programs() int {
	cgroup, err := os.Open(a.nodeCgroup())
	a.must(err)
	defer cgroup.Close()
	attached, err := link.QueryPrograms(link.QueryOptions{Target: int(cgroup.Fd()), Attach: ebpf.AttachCgroupUnixConnect})
	a.must(err)
	return len(attached.Programs)
}

func (a adoption) leavesNothing() {
	const fronts = "/var/lib/kubelet/plugins/csiward/*"
	left := func() string {
		files, err := filepath.Glob(fronts)
		a.must(err)
		objects := a.kubectl("get", "daemonsets,pods,configmaps,serviceaccounts,clusterroles,clusterrolebindings,priorityclasses", "-o", "name")
		return strings.Join(slices.DeleteFunc(append(files, strings.Fields(objects)...), func(name string) bool {
			clusterWide := strings.HasPrefix(name, "cluster") || strings.HasPrefix(name, "priority")
			return !strings.Contains(name, "csiward") || clusterWide && !strings.Contains(name, a.Name)
		}), " ")
	}
	a.upgrade() // which also takes away what a failed check has left
	a.expect(a.programs() == 1, "%d programs are attached", a.programs())
	a.expectWords(left(), a.disk.Driver(), "priorityclass", "clusterrole")

	stop := a.disk.keepCalling(patience)
	a.uninstall()
	made, lost := stop()
	a.expect(len(lost) == 0, "%d of %d calls were lost", len(lost), made)
	a.await("the program has gone", func() bool { return a.programs() == 0 })
	a.expect(left() == "", "this is left: %s", left())
	each(a.busy(), func(t *trial) { t.awaitReached(driverProgram) })
}

func (a adoption) isHarmlessWhereItCannotAdopt() {
	a.uninstall()
	err := a.tryHelm("--set", "policies={retyr}")
	a.expect(err != nil && strings.Contains(err.Error(), "retyr"), "an install with a misspelt policy gave %v", err)
	a.expect(a.kubectl("get", "daemonsets", "-o", "name") == "", "the failed install made a DaemonSet")
	a.uninstall()

	const level = "pod-security.kubernetes.io/enforce"
	a.kubectl("label", "namespace", a.Name, level+"=baseline")
	err = a.tryHelm()
	a.expect(err != nil && strings.Contains(err.Error(), "violates PodSecurity"), "an install under Pod Security gave %v", err)
	a.uninstall()
	a.kubectl("label", "--overwrite", "namespace", a.Name, level+"=privileged")

	a.undisturbed("a broker with no cgroup v2", func(a adoption) {
		a.must(a.tryHelm("--set", "adopt.cgroup=/sys/fs/cgroup/none"))
		a.awaitReason(a.disk, "not-attached")
		a.expectWords(a.adoptionStatus().Problem, "/sys/fs/cgroup/none")
		a.disk.awaitReached(driverProgram)
	})
}
