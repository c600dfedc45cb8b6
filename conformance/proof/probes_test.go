//go:build long

package proof

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
)

const (
	watchful = "{use: health, settings: {every: 1s}}"
	// slowly is over the time from which the broker calls an answer slow.
	slowly = 1500 * time.Millisecond
)

// bucket is a volume whose FUSE daemon is the test's. The kernel caches its attributes, so only a probe's stat reaches it.
type bucket struct {
	*fuse.Daemon
	volume caller.Volume
	// slowAt takes delay nanoseconds to be answered.
	slowAt         fuse.Question
	delay          atomic.Int64
	stats, statfss atomic.Int32
	// open counts the requests that have been read and are being delayed.
	open atomic.Int32
}

func (n *node) newBucket(slowAt fuse.Question) *bucket {
	b, share := &bucket{slowAt: slowAt}, n.Backend.Share("bucket")
	n.must(os.MkdirAll(share, 0o750))
	var err error
	b.Daemon, err = fuse.Spec{Source: "bucket", Files: n.t.TempDir(), Cached: true, Delay: func(q fuse.Question) {
		map[fuse.Question]*atomic.Int32{fuse.Stat: &b.stats, fuse.Statfs: &b.statfss}[q].Add(1)
		if q != b.slowAt || b.delay.Load() == 0 {
			return
		}
		b.open.Add(1)
		defer b.open.Add(-1)
		for began := time.Now(); time.Since(began) < time.Duration(b.delay.Load()) && n.ctx.Err() == nil; {
			time.Sleep(10 * time.Millisecond)
		}
	}}.Mount(share)
	n.must(err)
	n.t.Cleanup(b.Kill)
	b.Start()
	_, err = os.Stat(share)
	n.must(err)
	b.stats.Store(0)
	b.volume = n.volume("bucket", caller.Volume{Mode: caller.ReadWriteMany, Context: map[string]string{driver.ShareKey: "bucket"}})
	return b
}

func (b *bucket) takes(d time.Duration) { b.delay.Store(int64(d)) }

func (b *bucket) pod(i int) caller.Pod {
	return caller.Pod{Name: fmt.Sprint("web-", i), Volume: b.volume}
}

// awaitProbe waits until the daemon has read a probe's request. With no broker there is none.
func (n *node) awaitProbe(b *bucket) {
	n.t.Helper()
	n.wait("a probe", func() bool { return n.broker == nil || b.open.Load() > 0 })
}

func TestAMountThatNeverAnswersStatfsServesItsPods(t *testing.T) {
	for name, policies := range map[string][]string{
		"generic": {"{profile: auto}"}, "by name": {"mountcheck", "rollback", "{use: republish, settings: {minInterval: 1m}}"},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutBroker(t, harness.DriverSpec{}, unprivileged(append(policies, watchful)...), func(n *node) {
				b := n.newBucket(fuse.Statfs)
				b.takes(testLimit)
				for i := range 2 {
					n.must(n.kubelet.Mount(n.ctx, b.pod(i)))
					n.must(n.kubelet.Mount(n.ctx, b.pod(i)))
				}
				if n.broker != nil {
					before := b.stats.Load()
					n.wait("two rounds of the watch, past the kernel's cache", func() bool { return b.stats.Load() >= before+2 })
					n.command("doctor")
				}
				for i := range 2 {
					n.must(n.kubelet.Delete(n.ctx, b.pod(i)))
				}
				if asked := b.statfss.Load(); asked != 0 {
					n.t.Errorf("the daemon was asked for statfs %d times", asked)
				}
			})
		})
	}
}

func TestASlowProbeFailsNoTeardown(t *testing.T) {
	for name, spec := range map[string]harness.DriverSpec{"staged": {}, "with no stage": withHabits("noStage")} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutBroker(t, spec, unprivileged(watchful), func(n *node) {
				b := n.newBucket(fuse.Stat)
				n.must(n.kubelet.Mount(n.ctx, b.pod(0)))
				b.takes(4 * time.Second)
				n.awaitProbe(b)
				n.must(n.kubelet.Delete(n.ctx, b.pod(0)))
			})
		})
	}
}

func TestAProbeThatIsNeverAnsweredKeepsNoPodFromEnding(t *testing.T) {
	withAndWithoutBroker(t, harness.DriverSpec{}, unprivileged(watchful), func(n *node) {
		b := n.newBucket(fuse.Stat)
		n.must(n.kubelet.Mount(n.ctx, b.pod(0)))
		b.takes(testLimit)
		n.awaitProbe(b)
		_, err := csi.NewNodeClient(n.conn).NodeUnpublishVolume(n.ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: b.volume.ID, TargetPath: n.kubelet.Target(b.pod(0))})
		n.must(err)
	})
}

// restingBucket returns once the bucket has answered the watch slowly, and has shown that it is left alone.
func (n *node) restingBucket() *bucket {
	b := n.newBucket(fuse.Stat)
	n.must(n.kubelet.Mount(n.ctx, b.pod(0)))
	b.takes(slowly)
	n.awaitProbe(b)
	n.wait("the slow answer", func() bool { return b.open.Load() == 0 })
	before := b.stats.Load()
	for range 3 {
		n.must(n.kubelet.Mount(n.ctx, b.pod(0)))
		time.Sleep(time.Second) // a round of the watch
	}
	if asked := b.stats.Load() - before; asked != 0 {
		n.t.Errorf("it was asked %d more times", asked)
	}
	return b
}

func TestASlowMountIsLeftAloneAndItsDeathIsStillSeen(t *testing.T) {
	for name, occasion := range map[string]func(*node, *bucket){
		"at a new pod": func(n *node, b *bucket) {
			if err := n.kubelet.Mount(n.ctx, b.pod(1)); err == nil {
				n.t.Error("a pod got the dead mount")
			}
		},
		"when the driver restarts": func(n *node, _ *bucket) { n.restartDriver(harness.DriverSpec{}) },
		"by doctor": func(n *node, _ *bucket) {
			if text, _ := n.broker.Command(n.ctx, "doctor"); !hasLine(string(text), "ENOTCONN") {
				n.t.Errorf("doctor says:\n%s", text)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			// The driver must not look at the share, so that only the broker can find it dead.
			n.startDriver(withHabits("bindUnchecked"))
			n.startBroker(unprivileged("mountcheck", watchful))
			n.connect()
			b := n.restingBucket()
			b.Kill()
			began := time.Now()
			occasion(n, b)
			if n.awaitSick(1, "dead"); time.Since(began) > 4*time.Minute {
				t.Error("it was seen only when the rest was over")
			}
		})
	}
}

func TestASlowStatfsIsAskedForOnce(t *testing.T) {
	withAndWithoutBroker(t, harness.DriverSpec{Flags: []string{"--without=GET_VOLUME_STATS"}}, unprivileged(quickHealth), func(n *node) {
		b := n.newBucket(fuse.Statfs)
		b.takes(6 * time.Second)
		n.must(n.kubelet.Mount(n.ctx, b.pod(0)))
		if n.broker != nil { // kubelet asks only where it sees the capability
			for range 3 {
				_, err := csi.NewNodeClient(n.conn).NodeGetVolumeStats(n.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: b.volume.ID, VolumePath: n.kubelet.Target(b.pod(0))})
				n.must(err)
				n.must(n.kubelet.Mount(n.ctx, b.pod(0)))
			}
			if n.awaitSick(0, "unresponsive"); b.statfss.Load() != 1 {
				n.t.Errorf("the daemon was asked for statfs %d times", b.statfss.Load())
			}
		}
		n.must(n.kubelet.Delete(n.ctx, b.pod(0)))
	})
}

// An SMB server answers ENOENT for a removed folder. An evicted CephFS client gets EACCES, or ESHUTDOWN through FUSE.
func TestAnErrorAtTheRootIsReportedAndRefusesNoPod(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(withHabits("bindUnchecked"))
	watching := unprivileged("mountcheck", watchful)
	watching.Metrics = true
	n.startBroker(watching)
	n.connect()
	b := n.newBucket(fuse.Stat)
	n.must(n.kubelet.Mount(n.ctx, b.pod(0)))
	for i, errno := range []unix.Errno{unix.ENOENT, unix.EACCES, unix.ESHUTDOWN} {
		b.Fail(errno)
		n.awaitSick(i+1, "failed")
		n.wait("the cause", func() bool { return hasLine(n.broker.Output(), "mount is failed", unix.ErrnoName(errno)) })
		n.must(n.kubelet.Mount(n.ctx, b.pod(i+1)))
		b.Fail(0)
		n.awaitSick(0, "failed")
	}
}

func TestTheDriverIsAskedToPublishFromAStageThatHangs(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(withHabits("bindUnchecked"))
	n.startBroker(unprivileged("{use: mountcheck, settings: {probe: 100ms}}"))
	n.connect()
	b := n.newBucket(fuse.Stat)
	n.wait("the first pod", func() bool { return n.kubelet.Mount(n.ctx, b.pod(0)) == nil })
	b.Hang()
	if err := n.kubelet.Mount(n.ctx, b.pod(1)); err == nil || !hasLine(err.Error(), "the driver answered OK, but", "does not answer") {
		t.Errorf("got %v", err)
	}
}

// Kubelet asks for the health of a volume that no pod has got, while it stages or unstages that volume.
func TestAHealthCallLeavesAStageAloneWhileTheDriverWorksOnIt(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(harness.DriverSpec{Flags: []string{"--without=GET_VOLUME_HEALTH"}})
	n.startBroker(unprivileged("health"))
	n.connect()
	b, client := n.newBucket(fuse.Stat), csi.NewNodeClient(n.conn)
	staging := n.kubelet.Staging(b.volume)
	health := func() error {
		_, err := client.NodeGetVolumeHealth(n.ctx, &csi.NodeGetVolumeHealthRequest{VolumeId: b.volume.ID, StagingTargetPath: staging})
		return err
	}
	n.must(n.kubelet.Mount(n.ctx, b.pod(0)))
	_, err := client.NodeUnpublishVolume(n.ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: b.volume.ID, TargetPath: n.kubelet.Target(b.pod(0))})
	n.must(err)
	n.must(health())

	n.cue(cue.Cue{Fault: cue.Hang, Method: unstage})
	go func() {
		_, _ = client.NodeUnstageVolume(n.ctx, &csi.NodeUnstageVolumeRequest{VolumeId: b.volume.ID, StagingTargetPath: staging})
	}()
	n.wait("the unstage at the driver", func() bool { return n.runningAtDriver(unstage) > 0 })
	before := b.stats.Load()
	if err := health(); status.Code(err) != codes.NotFound || b.stats.Load() != before {
		t.Errorf("the stage was touched %d times, and the answer is %v", b.stats.Load()-before, err)
	}
}
