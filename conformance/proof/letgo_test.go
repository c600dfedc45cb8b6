//go:build long

package proof

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// The tests in this file show for how long suspicion, proof and an order keep a pod waiting (G13).

const (
	suspectedCalls = 3
	suspectedFor   = time.Minute
	// manyCalls is well past the end of any suspicion.
	manyCalls = 2*suspectedCalls + 2

	// chmodDriver runs chmod on each new mount of a volume that is not in memory, and skips it at a repeat.
	chmodDriver = "noStage,durable,chmodAfterMount"
)

func chmodFails() cue.Cue {
	return cue.Cue{Fault: cue.FailChmod, Message: "chmod: operation not permitted"}
}

// failedCalls repeats the pod's start as kubelet does, at most manyCalls times, and returns how many failed.
func (n *node) failedCalls(pod caller.Pod, between ...func()) (failed int) {
	for ; failed < manyCalls && n.mount(pod) != nil; failed++ {
		for _, step := range between {
			step()
		}
	}
	return failed
}

// expectLetGo wants the pod to start after the driver's own failures, and with a broker after three more.
func (n *node) expectLetGo(pod caller.Pod, own int, between ...func()) {
	n.t.Helper()
	want, began := own, time.Now()
	if n.broker != nil {
		want += suspectedCalls
	}
	// On a starved machine the time may run out before the calls do.
	if got := n.failedCalls(pod, between...); got > want || got < want && time.Since(began) < suspectedFor {
		n.t.Fatalf("%d calls failed, want %d", got, want)
	}
	n.expectWorks(pod)
}

func TestG13SuspicionCostsAPodThreeCalls(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		habits string
		volume caller.Volume
		cue    cue.Cue
		own    int
	}{
		"a chmod on a share":      {chmodDriver, caller.Volume{}, chmodFails(), 1},
		"a chmod on ext4":         {"noStage,chmodAfterMount", caller.Volume{FsType: "ext4"}, chmodFails(), 1},
		"a resize in the stage":   {"durable,resizeAfterMount", caller.Volume{}, cue.Cue{Fault: cue.FailResize}, 1},
		"both stage and publish":  {"durable,chmodAfterMount", caller.Volume{}, chmodFails(), 2},
		"each error has new text": {chmodDriver, caller.Volume{}, cue.Cue{Fault: cue.FailChmod, Message: "request {n} failed"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutBroker(t, withHabits(c.habits), byDefault(), func(n *node) {
				pod := n.newPod("web", c.volume)
				n.cue(c.cue)
				n.expectLetGo(pod, c.own)
				n.must(n.kubelet.Delete(n.ctx, pod))
				// The count has ended with the teardown.
				n.expectLetGo(pod, c.own)
			})
		})
	}
}

func TestG13TheCountOutlastsTheBroker(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits(chmodDriver), byDefault(), func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		n.cue(chmodFails())
		n.expectLetGo(pod, 1, func() { n.restartBroker(byDefault()) })
	})
}

func TestG13SuspicionEndsAfterAMinuteAndProofDoesNot(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,chmodAfterMount"), byDefault(), func(n *node) {
		disk, memory := n.newPod("disk", caller.Volume{FsType: "ext4"}), n.newPod("memory", caller.Volume{})
		n.cue(chmodFails())
		n.expectRefused(disk, "chmod")
		n.expectRefused(memory, "chmod")
		wantDisk, wantMemory := 0, 0
		if n.broker != nil {
			time.Sleep(suspectedFor)
			// The first mount was undone, so the driver has its own failure still to come.
			wantDisk, wantMemory = 1, manyCalls
		}
		if disk, memory := n.failedCalls(disk), n.failedCalls(memory); disk != wantDisk || memory != wantMemory {
			n.t.Errorf("%d more calls failed for the disk and %d for the tmpfs, want %d and %d", disk, memory, wantDisk, wantMemory)
		}
	})
}

func TestG13AnUndoThatTheDriverRefusesIsGivenUp(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,refuseUnmounted"), byDefault(), func(n *node) {
		// Kubelet removes the bare directory after the first code, and leaves it after the second.
		for name, code := range map[string]codes.Code{"final": codes.Internal, "non-final": codes.DeadlineExceeded} {
			pod := n.newPod(name, caller.Volume{})
			n.cue(cue.Cue{Fault: cue.FailMount, Method: publish, Code: cue.Code(code), Times: 1})
			if failed := n.failedCalls(pod); failed < 1 || failed > 1+suspectedCalls {
				n.t.Fatalf("after a %s code %d calls failed", name, failed)
			}
			n.expectWorks(pod)
			n.must(n.kubelet.Delete(n.ctx, pod))
		}
	})
}

func TestG13AVolumeThatIsNeverFilledStartsNoPod(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		habits string
		broker harness.BrokerSpec
	}{
		"a tmpfs":            {"inline,trustMount", byDefault()},
		"a disk, with fills": {"inline,trustMount,durable", enforcing("{use: rollback, settings: {fills: true}}")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutBroker(t, withHabits(c.habits), c.broker, func(n *node) {
				pod := caller.Pod{Name: "web", Inline: true, Volume: caller.Volume{ID: "csi-certs", Context: map[string]string{driver.FillKey: "true"}}}
				n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, Message: "fetch {n} failed"})
				want := 1
				if n.broker != nil {
					want = manyCalls
				}
				if failed := n.failedCalls(pod); failed != want {
					n.t.Fatalf("%d calls failed, want %d", failed, want)
				}
				// Proof needs no release.
				n.cue()
				n.must(n.mount(pod))
				if filled := n.isFilled(pod); filled != (n.broker != nil) {
					n.t.Errorf("the pod's volume is filled: %t", filled)
				}
			})
		})
	}
}

func (n *node) isFilled(pod caller.Pod) bool {
	_, err := os.Stat(filepath.Join(n.kubelet.Target(pod), driver.ContentFile))
	return err == nil
}

func TestG13AnOrderLasts(t *testing.T) {
	t.Parallel()
	for name, order := range map[string]string{
		"a built-in's check": "{use: mountcheck, settings: {expect: device}}",
		"a rule":             "{name: closed, rules: [{methods: [NodePublishVolume], reject: {code: Unavailable, message: closed}}]}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutBroker(t, withHabits("hostBind"), enforcing(order), func(n *node) {
				pod := n.newPod("web", caller.Volume{})
				if n.broker != nil {
					if failed := n.failedCalls(pod); failed != manyCalls {
						n.t.Fatalf("the pod started after %d calls", failed)
					}
					n.restartBroker(enforcing())
				}
				n.expectWorks(pod)
			})
		})
	}
}

func TestG13AProfileGivesNoOrders(t *testing.T) {
	t.Parallel()
	// This profile's mountcheck wants a target to be off the node's own disk, as the order above does.
	withAndWithoutBroker(t, withHabits("hostBind"), enforcing("{profile: nfs}"), func(n *node) {
		n.expectLetGo(n.newPod("web", caller.Volume{}), 0)
	})
}

type shownLetGo struct {
	VolumeID, Method, Path, PodUID, Policy, Cause string
	Succeeded                                     bool
}

func (n *node) letGo() []shownLetGo {
	n.t.Helper()
	var status struct {
		Drivers []struct{ LetGo []shownLetGo }
	}
	n.must(json.Unmarshal([]byte(n.command("status", "-o", "json")), &status))
	return status.Drivers[0].LetGo
}

func TestG13StatusAndDoctorSayThatAPathWasLetGo(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(withHabits(chmodDriver))
	n.startBroker(byDefault())
	n.connect()
	sound, pod := n.newPod("sound", caller.Volume{}), n.newPod("web", caller.Volume{})
	n.expectWorks(sound)
	n.cue(chmodFails())
	n.expectRefused(pod, "chmod")
	if shown := n.letGo(); len(shown) > 0 {
		t.Errorf("after one call status shows %+v", shown)
	}
	n.failedCalls(pod)

	target, shown := n.kubelet.Target(pod), n.letGo()
	if len(shown) != 1 || shown[0].Cause == "" || shown[0] != (shownLetGo{pod.Volume.ID, publish, target, pod.Name, "rollback", shown[0].Cause, true}) {
		t.Fatalf("status shows %+v", shown)
	}
	if text := n.command("status"); !hasLine(text, "LET GO", publish, pod.Volume.ID, target, "rollback") {
		t.Errorf("status says:\n%s", text)
	}
	findings, kinds := n.examine()
	if i := slices.Index(kinds, "let-go"); i < 0 || len(findings[i].Volumes) != 1 || findings[i].Volumes[0].PodUID != pod.Name || !strings.Contains(findings[i].Summary, "rollback") {
		t.Errorf("doctor finds %+v", findings)
	}
	n.awaitLogged("action=let-go", 1)

	n.must(n.kubelet.Delete(n.ctx, pod))
	if _, kinds := n.examine(); len(n.letGo()) > 0 || slices.Contains(kinds, "let-go") {
		t.Errorf("after the teardown status shows %+v, and doctor finds %v", n.letGo(), kinds)
	}
}

// With no broker the pod has started by then. With one, its call has just left the mount that the next will take.
func TestG13APodThatIsDeletedAsItIsLetGoEnds(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits(chmodDriver), byDefault(), func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		n.cue(chmodFails())
		for range suspectedCalls + 1 {
			_ = n.mount(pod) // whatever the answers, it must end
		}
		if !n.isMounted(n.kubelet.Target(pod)) {
			n.t.Fatal("the last call has left no mount")
		}
		n.must(n.kubelet.Delete(n.ctx, pod))
	})
}
