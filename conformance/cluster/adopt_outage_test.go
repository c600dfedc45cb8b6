//go:build cluster

package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/calllog"
)

// failsOpenWithin is how soon after the broker's failure every new call must reach the driver.
const failsOpenWithin = 2 * time.Second

// brokerFault is a way in which the broker goes away.
type brokerFault struct {
	name   string
	strike func(pid int)
	// seen has the broker see the half-finished publish fail, and fail to undo it. Otherwise the fault comes in the middle of that publish.
	seen bool
	// meanwhile runs once the driver has failed that publish.
	meanwhile func(pid int)
}

// outage plays the most dangerous history. A publish fails half-way and the broker goes away. The repeat goes direct, the driver takes
// the leftover for finished work, and the pod writes to it. The broker returns with a record of that leftover, and further repeats come.
func (a adoption) outage(f brokerFault) {
	t, broker := a.disk, a.awaitAdopted()
	const trust = "{ID, fault: trustMount}"
	a.harmless(func() {
		id, cue := t.createCued(f.name, "[{ID, fault: failAfterMount, method: NodePublishVolume, times: 1, for: 1h}]")
		uid := t.pod(f.name).Metadata.UID
		ended := func(method string, code codes.Code) int {
			return len(t.calls(method).ForVolume(id).Where(func(c calllog.Call) bool { return !c.Running() && codes.Code(c.Code) == code }))
		}
		t.await("the publish is half done", func() bool { return t.mounted(uid) })

		stop, resume := t.keepCalling(failsOpenWithin), func() {}
		if f.seen {
			// Kubelet would repeat the publish within half a second.
			resume = t.pauseKubelet()
			cue("[{ID, fault: fail, method: NodeUnpublishVolume}]")
			t.await("the undo has failed", func() bool { return ended(unpublish, codes.Internal) > 0 })
		}
		f.strike(broker)
		struck := time.Now()
		t.momentWhen("calls pass that broker by", func() bool {
			pid, _ := t.reached()
			return pid != broker && pid != 0
		})
		cue("[" + trust + "]")
		resume()
		if f.meanwhile != nil {
			f.meanwhile(broker)
		}
		before := t.awaitRunning(f.name)
		t.must(t.write(f.name, "rows"))
		content := t.read(f.name)
		// After a short outage the repeat may meet the next broker, which then rightly undoes the leftover.
		t.expect(content == "rows" || !f.seen, "the pod has %q, so the repeat did not go direct", content)

		a.awaitAdopted()
		time.Sleep(time.Until(struck.Add(2 * failsOpenWithin)))
		made, lost := stop()
		var outage time.Duration
		if len(lost) > 0 {
			outage = lost[len(lost)-1].Sub(struck)
		}
		t.Logf("%d of %d calls were lost, the last %v after the fault; the pod has %q", len(lost), made, outage, content)
		t.expect(outage < failsOpenWithin, "a call was lost %v after the fault", outage)

		failed := ended(publish, codes.Internal)
		cue("[{ID, fault: fail, method: NodePublishVolume, times: 1}, " + trust + "]")
		t.resync(f.name)
		t.await("a repeat has failed", func() bool { return ended(publish, codes.Internal) > failed })
		t.await("a repeat has passed", func() bool {
			t.resync(f.name)
			calls := t.calls(publish).ForVolume(id)
			return !calls[len(calls)-1].Running() && codes.Code(calls[len(calls)-1].Code) == codes.OK
		})
		// The container would keep its own bind of an undone mount, so only the driver's log and the node tell.
		live := t.calls(publish).ForVolume(id).Where(func(c calllog.Call) bool { return !c.Running() && codes.Code(c.Code) == codes.OK })[0]
		undos := t.calls(unpublish).ForVolume(id).Where(func(c calllog.Call) bool { return c.Start.After(live.End) })
		written, err := os.ReadFile(filepath.Join(live.Path, "written"))
		t.expect(len(undos) == 0 && string(written) == "rows", "the live mount got %d undos, and has %q: %v", len(undos), written, err)
		t.expect(t.pod(f.name).container("app").ContainerID == before.container("app").ContainerID && t.read(f.name) == content, "the pod lost its data")
		a.awaitReason(t, "") // The mounts that went direct are no sign that kubelet still does.
		t.remove(f.name)
	})
}

func (t *trial) pauseKubelet() (resume func()) {
	pid := t.kubeletPID()
	resume = func() { t.must(syscall.Kill(pid, syscall.SIGCONT)) }
	t.Cleanup(resume)
	t.must(syscall.Kill(pid, syscall.SIGSTOP))
	return resume
}

func (a adoption) signal(sig syscall.Signal) func(pid int) {
	return func(pid int) { a.must(syscall.Kill(pid, sig)) }
}

// broker is the broker's container, also while it is not ready.
func (a adoption) broker() container {
	pods := list[pod](a.trial, "pods?labelSelector=app.kubernetes.io/component=adopt")
	a.expect(len(pods) == 1, "the release has %d pods", len(pods))
	return pods[0].container("csiward")
}

func (a adoption) survivesAKill() {
	a.outage(brokerFault{name: "killed", strike: a.signal(syscall.SIGKILL)})
}

// Kubelet backs off from a container's second death on.
func (a adoption) survivesACrashLoop() {
	if a.broker().RestartCount == 0 {
		a.signal(syscall.SIGKILL)(a.awaitAdopted())
		a.await("the broker has restarted", func() bool { return a.broker().RestartCount > 0 })
	}
	a.outage(brokerFault{name: "looping", seen: true, strike: a.signal(syscall.SIGKILL)})
	a.awaitWarning(a.chartPod().Metadata.Name, "BackOff", "restarting failed container")
}

func (a adoption) survivesAForcedDelete() {
	name := a.chartPod().Metadata.Name
	a.outage(brokerFault{name: "deleted", strike: func(int) { a.kubectl("delete", "pod", name, "--force", "--grace-period=0", "--wait=false") }})
}

// This broker wakes with all that it knew, and with calls whose callers have left.
func (a adoption) survivesAPause() {
	a.outage(brokerFault{name: "paused", seen: true, strike: a.signal(syscall.SIGSTOP), meanwhile: func(pid int) {
		a.disk.awaitRunning("paused")
		// On a busy machine the liveness probe may have come first.
		if err := syscall.Kill(pid, syscall.SIGCONT); !errors.Is(err, syscall.ESRCH) {
			a.must(err)
		}
	}})
}

// The half-finished publish is connected to this broker, and waits until the liveness probe has ended it.
func (a adoption) survivesAStop() {
	a.outage(brokerFault{name: "stopped", strike: a.signal(syscall.SIGSTOP), meanwhile: func(pid int) {
		const kubeletsDeadline = 2 * time.Minute
		stopped := time.Now()
		a.disk.start(app{Name: "meanwhile"})
		a.expect(a.disk.read("meanwhile") == "v1", "a pod started without its data")
		a.disk.remove("meanwhile")
		took := a.momentWhen("the broker is ended", func() bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }).Sub(stopped)
		a.Logf("the stopped broker was ended after %v", took)
		a.expect(took < kubeletsDeadline/2, "the stopped broker was ended only after %v", took)
	}})
}

// A new kubelet registers each driver again through the broker, and repeats the stage of a volume in use.
func (a adoption) survivesARestartOfKubelet() {
	broker, stages := a.awaitAdopted(), a.bucket.answered(stage, codes.OK)
	a.harmless(func() {
		a.whileKubeletIsDown(func() { each(a.busy(), (*trial).markInterrupted) })
		a.await("the stage is repeated", func() bool { return a.bucket.answered(stage, codes.OK) > stages })
	})
	a.expect(a.awaitAdopted() == broker, "the broker was restarted")
}

// driverOutage has a pod come while the driver is away, without and with the broker. It returns the pod's FailedMounts with the broker.
func (a adoption) driverOutage(name string, begin, end func(*trial)) (failures []event) {
	sides, checkWeb := []*trial{a.plain, a.disk}, a.disk.watchWeb()
	stops := map[*trial]func() (int, []time.Time){}
	each(sides, func(t *trial) { stops[t] = t.keepCalling(patience) })
	each(sides, begin)
	each(sides, func(t *trial) { t.create(app{Name: name}) })
	a.plain.awaitWarning(name, "FailedMount", "")
	each(sides, end)
	each(sides, func(t *trial) {
		t.awaitRunning(name)
		t.expect(t.read(name) == "v1", "the pod started without its data")
		t.remove(name)
		made, lost := stops[t]()
		failures = slices.DeleteFunc(t.failedMounts(), func(e event) bool { return e.InvolvedObject.Name != name })
		t.Logf("%s: %d of %d calls were lost, and the pod's FailedMounts are %+v", t.Name, len(lost), made, failures)
		t.expect((len(lost) == 0) == t.broker, "calls must be lost without the broker, and only then")
	})
	a.awaitAdopted()
	a.awaitChurn()
	checkWeb()
	return failures
}

// The registrar stays. The second death keeps the driver away for kubelet's back-off of ten seconds.
func (a adoption) bridgesARestartedContainer() {
	each([]*trial{a.plain, a.disk}, func(t *trial) { t.kill("driver") })
	failures := a.driverOutage("restarted", (*trial).killDriver, func(*trial) {})
	a.expect(len(failures) == 0, "a mount failed")
}

// The registrar goes with the pod and removes its socket. Kubelet then forgets the driver, and fails new mounts without dialling
// anything, which no broker can prevent from outside. But no call that is made fails.
func (a adoption) bridgesAReplacedPod() {
	failures := a.driverOutage("replaced", func(t *trial) {
		t.must(os.Remove(filepath.Join(t.Backend.Dir(), "pulled")))
		t.replaceDriver()
		t.await("the driver is deregistered", func() bool { return t.nodeID() == "" })
	}, (*trial).finishPull)
	for _, e := range failures {
		a.expectWords(e.Message, "not found in the list of registered CSI drivers")
	}
}
