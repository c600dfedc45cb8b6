//go:build long

package proof

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/image"
	"github.com/csiward/csiward/conformance/internal/loop"
)

// These tests leave the 2 s to the simulation, whose clock no load can disturb. Here a
// call must end while the disk is still sick, and the log shows whether it was held.
const heldForLease = "action=withheld"

// diskNode is a node whose stateDir is on an ext4 of its own.
type diskNode struct {
	*node
	mountPoint string
	spec       harness.BrokerSpec
}

func newDiskNode(t *testing.T) *diskNode {
	t.Helper()
	n := &diskNode{node: newNode(t)}
	n.mountPoint = n.Path("disk")
	n.spec = verbose("rollback", "{use: errors, settings: {rules: [{codes: [OUT_OF_RANGE], to: UNAVAILABLE}]}}")
	n.spec.StateDir = filepath.Join(n.mountPoint, "state")
	file := n.Path("disk.img")
	n.must(errors.Join(image.Create(file, "", 16<<20), os.Mkdir(n.mountPoint, 0o700)))
	n.run("mkfs.ext4", "-q", "-m", "0", "-b", "4096", file)
	device, err := loop.Attach(file, false)
	n.must(err)
	n.must(errors.Join(unix.Mount(device.Name(), n.mountPoint, "ext4", 0, ""), device.Close()))
	n.startDriver(harness.DriverSpec{})
	n.spec.Instances = []string{n.Path("csi", "*.sock")}
	return n
}

func (n *diskNode) run(name string, args ...string) {
	n.t.Helper()
	if output, err := exec.CommandContext(n.ctx, name, args...).CombinedOutput(); err != nil {
		n.t.Fatalf("%s: %v\n%s", name, err, output)
	}
}

// freeze is fsfreeze. No process that writes there can end until the thaw, so clean-up begins with that.
func (n *diskNode) freeze() (thaw func()) {
	n.t.Helper()
	const fiFreeze, fiThaw = 0xc0045877, 0xc0045878
	dir, err := os.Open(n.mountPoint)
	n.must(err)
	thaw = sync.OnceFunc(func() {
		if err := errors.Join(unix.IoctlSetInt(int(dir.Fd()), fiThaw, 0), dir.Close()); err != nil {
			n.t.Error(err)
		}
	})
	n.t.Cleanup(thaw)
	n.must(unix.IoctlSetInt(int(dir.Fd()), fiFreeze, 0))
	return thaw
}

func (n *diskNode) fill() (free func()) {
	n.t.Helper()
	ballast, err := os.Create(filepath.Join(n.mountPoint, "ballast"))
	n.must(err)
	defer ballast.Close()
	// ext4 gives back what it had set aside at each sync, so one failed write does not fill it.
	for written := 1; written > 0; n.must(ballast.Sync()) {
		written = 0
		for block := make([]byte, 4096); ; written++ {
			_, err := ballast.Write(block)
			if errors.Is(err, unix.ENOSPC) {
				break
			}
			n.must(err)
		}
	}
	return func() { n.must(os.Remove(ballast.Name())) }
}

// abort is what ext4 does after an I/O error. Every write then fails, for good.
func (n *diskNode) abort() (cure func()) {
	n.t.Helper()
	// The kernel may refuse the remount itself, once the option has taken effect.
	remount := unix.Mount("", n.mountPoint, "", unix.MS_REMOUNT, "abort")
	if err := os.WriteFile(filepath.Join(n.mountPoint, "file"), nil, 0o600); err == nil {
		n.t.Fatalf("the disk can still be written after the remount (%v)", remount)
	}
	return nil
}

func (n *diskNode) stateProblem() string {
	n.t.Helper()
	var status struct{ State struct{ Problem string } }
	n.must(json.Unmarshal([]byte(n.command("status", "-o", "json")), &status))
	return status.State.Problem
}

func (n *diskNode) awaitReport() {
	n.t.Helper()
	n.wait("status, the log and the metric to show the trouble", func() bool {
		return n.stateProblem() != "" && hasLine(n.broker.Output(), "ERROR", "CANNOT BE WRITTEN") && strings.Contains(n.metrics(), "csiward_state_writable 0")
	})
}

func (n *diskNode) awaitHealth() {
	n.t.Helper()
	n.wait("the state directory to be well", func() bool { return n.stateProblem() == "" })
}

func (n *diskNode) start(name string) caller.Pod {
	n.t.Helper()
	pod := inlinePod(name)
	n.must(n.kubelet.Mount(n.ctx, pod))
	return pod
}

// podsComeAndGo is what works on any node, with or without a broker.
func (n *diskNode) podsComeAndGo(prefix string) {
	n.t.Helper()
	for i := range 3 {
		pod := n.start(fmt.Sprint(prefix, "-", i))
		n.must(errors.Join(n.kubelet.Mount(n.ctx, pod), n.kubelet.Delete(n.ctx, pod)))
	}
}

// policiesAct reports whether the errors policy changes a code.
func (n *diskNode) policiesAct() bool {
	n.t.Helper()
	n.cue(cue.Cue{Fault: cue.Fail, Method: create, Code: cue.Code(codes.OutOfRange), Times: 1})
	_, err := caller.NewProvisioner(n.conn).Create(n.ctx, "probe", caller.Volume{})
	return !caller.Final(err)
}

func (n *diskNode) bypassWorks() {
	n.t.Helper()
	if !n.policiesAct() {
		n.t.Error("the policies do not act on a sick disk")
	}
	if n.command("bypass", "on"); n.policiesAct() {
		n.t.Error("bypass on has no effect")
	}
	if n.command("bypass", "off"); !n.policiesAct() {
		n.t.Error("bypass off has no effect")
	}
	n.spec.Bypass = true
	n.must(n.broker.Configure(n.spec))
	n.wait("bypass: true to take effect", func() bool { return !n.policiesAct() })
	n.spec.Bypass = false
	n.must(n.broker.Configure(n.spec))
	n.wait("the policies to act again", n.policiesAct)
}

// survivesFailedRefresh has the driver fail a live volume's publish as it would a first one.
func (n *diskNode) survivesFailedRefresh(pod caller.Pod) {
	n.t.Helper()
	n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, VolumeID: pod.Volume.ID, Times: 1})
	if n.kubelet.Mount(n.ctx, pod) == nil {
		n.t.Error("the cued refresh succeeded")
	}
	if undos := n.unpublishes(pod); undos > 0 {
		n.t.Errorf("the live mount of %s was undone", pod.Name)
	}
}

func (n *diskNode) unpublishes(pod caller.Pod) (count int) {
	for _, c := range n.received() {
		if c.Method == unpublish && c.VolumeID == pod.Volume.ID {
			count++
		}
	}
	return count
}

func (n *diskNode) wantRecord(pod caller.Pod) {
	n.t.Helper()
	if explained := n.command("explain", pod.Volume.ID); !strings.Contains(explained, "last OK") {
		n.t.Errorf("the journal lacks the success of %s:\n%s", pod.Name, explained)
	}
}

func (n *diskNode) restart() {
	n.t.Helper()
	n.broker.Kill()
	n.startBroker(n.spec)
}

// onOwnDisks runs subtests that mostly wait all at once, whatever -parallel says.
func onOwnDisks(t *testing.T, tests map[string]func(*diskNode)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, func(t *testing.T) { test(newDiskNode(t)) }) })
	}
	all.Wait()
}

func TestG11ASickStateDirectoryStopsNothing(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*diskNode){}
	for name, sicken := range map[string]func(*diskNode) func(){"frozen": (*diskNode).freeze, "full": (*diskNode).fill, "read-only": (*diskNode).abort} {
		tests[name+" with no broker"] = func(n *diskNode) {
			n.connect()
			sicken(n)
			n.podsComeAndGo("direct")
		}
		tests[name+" while serving"] = func(n *diskNode) {
			n.startBroker(n.spec)
			n.connect()
			resident := n.start("resident")
			cure := sicken(n)
			n.podsComeAndGo("at-once")
			n.keepsServing(resident, cure)
		}
		tests[name+" at start"] = func(n *diskNode) {
			n.startBroker(n.spec)
			n.connect()
			resident := n.start("resident")
			n.must(n.broker.Stop(n.ctx))
			cure := sicken(n)
			n.startBroker(n.spec)
			n.keepsServing(resident, cure)
		}
	}
	onOwnDisks(t, tests)
}

func (n *diskNode) keepsServing(resident caller.Pod, cure func()) {
	n.t.Helper()
	n.awaitReport()
	n.podsComeAndGo("later")
	newcomer := n.start("newcomer")
	n.wantRecord(resident)
	n.survivesFailedRefresh(resident)
	n.bypassWorks()
	n.command("health")
	if strings.Contains(n.broker.Output(), heldForLease) {
		n.t.Error("an OK waited for a lease, though its call began after the disk had failed")
	}
	if cure == nil {
		return
	}
	n.command("bypass", "on", "--policy", "errors")
	cure()
	n.awaitHealth()
	n.restart()
	n.wantRecord(newcomer)
	if n.policiesAct() {
		n.t.Error("the bypass was not saved once it could be")
	}
}

func TestG11TheStateDirectoryGoesOrHangs(t *testing.T) {
	t.Parallel()
	onOwnDisks(t, map[string]func(*diskNode){
		"deleted": deletedUnderTheBroker, "frozen at shutdown": frozenAtShutdown, "unreadable at start": unreadableAtStart,
		"frozen during a publish": frozenDuringAPublish, "a crash within the lease": crashWithinTheLease,
	})
}

func deletedUnderTheBroker(n *diskNode) {
	n.startBroker(n.spec)
	n.connect()
	resident := n.start("resident")
	n.command("bypass", "on", "--policy", "rollback")
	first := n.broker
	second, err := n.LaunchBroker(n.ctx, n.spec)
	n.must(err)
	n.wait("the second broker to wait", func() bool { return strings.Contains(second.Output(), "waiting to take over") })

	// Stopped, the broker cannot make a file again before the directory has gone.
	n.must(first.Signal(syscall.SIGSTOP))
	n.must(errors.Join(os.RemoveAll(n.spec.StateDir), first.Signal(syscall.SIGCONT)))
	n.podsComeAndGo("meanwhile")
	n.wait("the directory to be made again", func() bool {
		var missing error
		for _, name := range []string{"journal.db", "admin.sock", "bypass.json", "books.json", "last-good.json"} {
			_, err := os.Stat(filepath.Join(n.spec.StateDir, name))
			missing = errors.Join(missing, err)
		}
		return missing == nil && hasLine(first.Output(), "ERROR", "WAS DELETED")
	})
	n.awaitHealth()
	if strings.Contains(second.Output(), "config in force") {
		n.t.Fatal("the second broker took the lock from the one that serves")
	}
	first.Kill()
	n.broker = second
	n.wait("the second broker to take over", func() bool { return strings.Contains(second.Output(), "front open") })
	n.wantRecord(resident)
	if !strings.Contains(second.Output(), "bypass is on") {
		n.t.Error("the bypass went with the directory")
	}
	n.command("bypass", "off")
	n.bypassWorks()
}

// The old process cannot end before the thaw, but it must leave all to the next.
func frozenAtShutdown(n *diskNode) {
	n.startBroker(n.spec)
	n.connect()
	resident, old := n.start("resident"), n.broker
	thaw := n.freeze()
	n.start("unstored")
	n.must(old.Signal(syscall.SIGTERM))
	n.wait("the broker to stop", func() bool { return strings.Contains(old.Output(), "msg=stopped") })
	n.startBroker(n.spec)
	n.wantRecord(resident)
	n.podsComeAndGo("next")
	thaw()
	n.must(old.Wait(n.ctx))
	n.awaitHealth()
}

// A frozen filesystem can still be read. This one answers nothing.
func unreadableAtStart(n *diskNode) {
	n.startBroker(n.spec)
	n.connect()
	resident := n.start("resident")
	n.must(n.broker.Stop(n.ctx))
	daemon, err := fuse.Spec{Source: "hung"}.Mount(n.mountPoint)
	n.must(err)
	n.t.Cleanup(daemon.Kill)
	n.startBroker(n.spec)
	n.awaitReport()
	n.bypassWorks()
	n.survivesFailedRefresh(resident)
	newcomer := n.start("newcomer")
	n.podsComeAndGo("unread")

	daemon.Kill()
	n.must(unix.Unmount(n.mountPoint, unix.MNT_DETACH))
	n.awaitHealth()
	n.restart()
	n.wantRecord(resident)
	n.wantRecord(newcomer)
}

// blockPublish returns once the driver has the pod's first publish, and so its intent is on disk.
func (n *diskNode) blockPublish(pod caller.Pod) (result func() error) {
	n.t.Helper()
	n.cue(cue.Cue{Fault: cue.Slow, Method: publish, For: time.Hour})
	result = begin(func() error { return n.kubelet.Mount(n.ctx, pod) })
	n.wait("the publish to reach the driver", func() bool { return len(n.received()) > 0 })
	return result
}

func frozenDuringAPublish(n *diskNode) {
	n.startBroker(n.spec)
	n.connect()
	pod := inlinePod("under-way")
	result := n.blockPublish(pod)
	stored, err := os.ReadFile(filepath.Join(n.spec.StateDir, "journal.db"))
	n.must(err)
	thaw := n.freeze()
	n.cue()
	n.wait("the OK to be held", func() bool { return strings.Contains(n.command("status"), "awaiting-lease") })
	n.command("bypass", "on")
	n.podsComeAndGo("beside")
	n.must(result())

	// The broker dies, and the write that hung is lost with it.
	n.must(n.broker.Signal(syscall.SIGKILL))
	thaw()
	n.broker.Kill()
	n.must(errors.Join(os.WriteFile(filepath.Join(n.spec.StateDir, "journal.db"), stored, 0o600), os.RemoveAll(filepath.Join(n.spec.StateDir, "bypass.json"))))
	n.startBroker(n.spec)
	n.survivesFailedRefresh(pod)
}

// The caller has heard no OK, so whatever the next broker makes of the mount, its repeat starts the pod.
func crashWithinTheLease(n *diskNode) {
	n.startBroker(n.spec)
	n.connect()
	pod := inlinePod("under-way")
	result := n.blockPublish(pod)
	thaw := n.freeze()
	n.cue()
	n.wait("the OK to be held", func() bool { return strings.Contains(n.broker.Output(), heldForLease) })
	n.must(n.broker.Signal(syscall.SIGKILL))
	thaw()
	if result() == nil {
		n.t.Error("the caller heard OK while the disk held a first intent")
	}
	n.restart()
	n.start("under-way")
}
