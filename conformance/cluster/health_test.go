//go:build cluster

package cluster

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The tests hurry the watch and the eviction. BenchmarkHealing times their defaults.
const (
	reporting = "{kubernetes: {events: true}, policies: [{use: health, settings: {every: 2s}}]}"
	evicting  = "{kubernetes: {events: true}, policies: [{use: health, settings: {every: 2s, evict: true, after: 3s}}]}"
	unhurried = "{kubernetes: {events: true}, policies: [{use: health, settings: {evict: true}}]}"
)

// fuseSpec is a driver whose volumes are FUSE mounts that die with it. It does not tell the broker its pods' names.
func fuseSpec(habits, config string) spec {
	return spec{Controller: true, NoPodInfo: true, Habits: "fuse," + habits, nodeConfig: config}
}

// deploy starts a Deployment's pod, and has it write to its volume.
func (t *trial) deploy(name string) pod { return t.deployAll(app{Name: name, Claim: name})[0] }

func (t *trial) deployAll(a app) (pods []pod) {
	t.Helper()
	for _, claim := range []string{a.Claim, a.Seed} {
		if claim != "" {
			t.apply(t.render("claim", app{Trial: t, Claim: claim}))
		}
	}
	a.Trial = t
	t.apply(t.render("deployment", a))
	t.await(a.Name+" runs", func() bool {
		pods = slices.DeleteFunc(list[pod](t, "pods?labelSelector=app="+a.Name), func(p pod) bool { return !p.ready() })
		return len(pods) == max(a.Replicas, 1)
	})
	if a.Claim != "" {
		t.must(t.write(pods[0].Metadata.Name, "rows"))
	}
	return pods
}

// replaceDriver ends the driver's whole pod, with the broker in it.
func (t *trial) replaceDriver() { t.kubectl("delete", "pod", t.nodePod().Metadata.Name) }

// killDriver ends the driver's process, and with it its FUSE daemons. Kubelet starts its container again.
func (t *trial) killDriver() {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "unix", filepath.Join(t.Backend.Dir(), t.nodePod().Metadata.Name+".sock"))
	t.must(err)
	defer conn.Close()
	socket, err := conn.(*net.UnixConn).File() //nolint:errcheck // it was dialled as one
	t.must(err)
	defer socket.Close()
	peer, err := unix.GetsockoptUcred(int(socket.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	t.must(err)
	t.expect(peer.Pid > 0, "the driver's process is not in sight")
	t.must(unix.Kill(int(peer.Pid), unix.SIGKILL))
}

func (t *trial) expectDead(p pod) {
	t.Helper()
	_, err := t.shell(p.Metadata.Name, "cat /data/written")
	t.expect(err != nil && strings.Contains(err.Error(), "not connected"), "a read of the dead mount gave %v", err)
}

// awaitHealed waits for a replacement that reads what the pod wrote.
func (t *trial) awaitHealed(name string, old pod) time.Time {
	t.Helper()
	return t.momentWhen("a replacement reads the data", func() bool {
		return slices.ContainsFunc(list[pod](t, "pods?labelSelector=app="+name), func(p pod) bool {
			if !p.ready() || p.Metadata.UID == old.Metadata.UID {
				return false
			}
			got, _ := t.shell(p.Metadata.Name, "cat /data/written")
			return got == "rows"
		})
	})
}

func (t *trial) expectLeftBroken(p pod) {
	t.Helper()
	t.stays(p.Metadata.Name+" runs on", func() bool { return t.pod(p.Metadata.Name).ready() })
	t.expectDead(p)
}

// curable is a way in which a FUSE mount dies, and an eviction helps.
type curable struct {
	name, habits string
	secrets      bool
	kill         func(*trial)
	// found is in the Event.
	found string
}

func (c curable) spec(config string) spec {
	s := fuseSpec(c.habits, config)
	s.Secrets = c.secrets
	return s
}

func curables() []curable {
	return []curable{
		{"direct", "noStage", false, (*trial).killDriver, "ENOTCONN"},
		// Kubelet hands the replacement the old stage, and these drivers bind it unchecked. One takes it for finished work.
		{"staged", "bindUnchecked,trustMount", true, (*trial).killDriver, "ENOTCONN"},
		{"podgone", "bindUnchecked,remountDead", false, (*trial).replaceDriver, "ENOTCONN"},
		{"vanished", "noStage,unmountDeadAtStart", false, (*trial).replaceDriver, "its FUSE mount has gone"},
	}
}

func TestThePodOfADeadMountIsReplaced(t *testing.T) {
	t.Parallel()
	for _, c := range curables() {
		t.Run(c.name, func(t *testing.T) {
			bothWays(t, c.name, c.spec(evicting), func(t *trial) {
				old := t.deploy("web")
				c.kill(t)
				t.awaitDriver()
				if !t.broker {
					t.expectLeftBroken(old)
					return
				}
				t.awaitWarning(old.Metadata.Name, "VolumeUnhealthy", c.found)
				t.awaitHealed("web", old)
				t.awaitWarning(old.Metadata.Name, "PodEvicted", "evicted")
			})
		})
	}
}

// The mounts are older than the broker, so it knows them only from kubelet's files.
func TestAnEvictionKeepsToBudgetsAndControllers(test *testing.T) {
	test.Parallel()
	t := newTrial(test, "budget", true, fuseSpec("noStage", evicting))
	t.installPlain()
	t.awaitDriver()
	t.create(app{Name: "bare", Claim: "bare"})
	guarded, bare := t.deploy("web"), t.awaitRunning("bare")
	t.kubectl("create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=1")
	t.install() // this restarts the driver
	t.awaitDriver()
	t.awaitWarning("bare", "DecisionRefused", "restart it by hand")
	t.awaitWarning(guarded.Metadata.Name, "EvictionFailed", "a disruption budget")
	t.expectLeftBroken(guarded)
	t.kubectl("delete", "poddisruptionbudget", "web")
	t.awaitHealed("web", guarded)
	t.expect(t.pod("bare").Metadata.UID == bare.Metadata.UID && t.pod("bare").ready(), "the bare pod was evicted")
}

func TestAFilesystemThatFailsIsAnEventOnItsPod(t *testing.T) {
	t.Parallel()
	// These are the ioctl that shuts a filesystem down, and its flag for no flush.
	const shutdown, noFlush = 0x8004587d, 2
	for fsType, c := range map[string]struct {
		damage       func(path string) error
		error, cause string
	}{
		"ext4": {func(path string) error { return unix.Mount("", path, "", unix.MS_REMOUNT, "errors=remount-ro,abort") }, "Read-only file system", "has turned read-only"},
		"xfs": {func(path string) error {
			dir, err := os.Open(path)
			if err != nil {
				return err
			}
			return errors.Join(unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, noFlush), dir.Close())
		}, "Input/output error", "has shut down"},
	} {
		t.Run(fsType, func(t *testing.T) {
			bothWays(t, fsType, spec{Controller: true, NoPodInfo: true, FsType: fsType, nodeConfig: reporting}, func(t *trial) {
				volume := t.formattedClaim("data")
				db := t.start(app{Name: "db", Claim: "data"})
				t.must(t.write("db", "rows"))
				targets, err := filepath.Glob("/var/lib/kubelet/pods/" + db.Metadata.UID + "/volumes/kubernetes.io~csi/*/mount")
				t.expect(len(targets) == 1, "the pod has the targets %q: %v", targets, err)
				t.must(c.damage(targets[0]))
				err = t.write("db", "more")
				t.expect(err != nil && strings.Contains(err.Error(), c.error), "the write gave %v", err)
				if t.broker {
					t.awaitWarning("db", "VolumeUnhealthy", strconv.Quote(volume)+": its "+fsType+" filesystem")
					t.awaitWarning("db", "VolumeUnhealthy", c.cause)
				} else {
					t.stays("no event tells of it", func() bool {
						return !t.hasEvent(func(e event) bool { return strings.Contains(e.Message, "filesystem") })
					})
				}
				t.removeCleanly("db")
			})
		})
	}
}

// formattedClaim makes a claim and formats its volume, since the driver's image has no mkfs. It returns the volume's ID.
func (t *trial) formattedClaim(name string) (id string) {
	t.Helper()
	t.apply(t.render("claim", app{Trial: t, Claim: name}))
	t.await("the volume exists", func() bool {
		for id = range t.volumes() { //nolint:revive // there is one
		}
		_, err := os.Stat(t.Backend.Image(id))
		return id != "" && err == nil
	})
	t.run("", "mkfs."+t.Spec.FsType, "-q", t.Backend.Image(id))
	return id
}

// BenchmarkHealing reports the time from the death of a FUSE daemon until the Event, and until a replacement
// pod reads its data, with health's default times. Without the broker neither ever comes.
func BenchmarkHealing(b *testing.B) {
	for _, c := range curables() {
		b.Run(c.name, func(b *testing.B) {
			t := newTrial(b, "heal-"+c.name, true, c.spec(unhurried))
			t.install()
			var events, heals []time.Duration
			for b.Loop() {
				t.awaitDriver()
				name := "web-" + strconv.Itoa(len(heals))
				old := t.deploy(name)
				killed := time.Now()
				c.kill(t)
				told := t.momentWhen("the Event comes", func() bool {
					return t.hasEvent(func(e event) bool { return e.InvolvedObject.Name == old.Metadata.Name && e.Reason == "VolumeUnhealthy" })
				})
				events, heals = append(events, told.Sub(killed)), append(heals, t.awaitHealed(name, old).Sub(killed))
				t.kubectl("delete", "deployment", name, "--cascade=foreground")
				t.replaceDriver() // kubelet would wait longer before each restart of a container
			}
			reportMedian(b, "event-s", events)
			reportMedian(b, "healed-s", heals)
		})
	}
}
