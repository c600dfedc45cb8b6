package mounts

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/plugins/policy"
)

// A probe that should time out does so soon, and any other never.
const soon, never = 20 * time.Millisecond, time.Hour

func (d dir) probe(name string, limit time.Duration) Answer {
	return d.table.Probe(d.Context(), d.table.Look(d.at(name)), Ask{Limit: limit})
}

// beginProbe returns once the mount is being touched.
func (d dir) beginProbe(ctx context.Context, name string, limit time.Duration) (result func() Answer) {
	state, answer := d.table.Look(d.at(name)), make(chan Answer, 1)
	waiters := func() int {
		d.table.probes.mu.Lock()
		defer d.table.probes.mu.Unlock()
		if q := d.table.probes.questions[topic{filesystem: state.Top.Filesystem()}]; q != nil && q.thread != 0 {
			return q.waiters
		}
		return 0
	}
	before := waiters()
	go func() { answer <- d.table.Probe(ctx, state, Ask{Limit: limit}) }()
	d.until("the touch", func() bool { return waiters() > before || len(answer) > 0 })
	return func() Answer { return <-answer }
}

func (d dir) until(what string, condition func() bool) {
	d.Helper()
	for began := time.Now(); !condition(); time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			d.Fatal("waited in vain for", what)
		}
	}
}

func (d dir) expect(got Answer, health policy.Health, errno unix.Errno) {
	d.Helper()
	if got.Health != health || got.Errno != errno {
		d.Errorf("got %v with errno %d, want %v with %d", got.Health, got.Errno, health, errno)
	}
}

func (d dir) needsRoot(err error) {
	d.Helper()
	if err != nil && os.Getenv("CI") == "" {
		d.Skip("this test needs root:", err)
	}
	d.must(err)
}

func (d dir) touches() uint64 {
	d.table.probes.mu.Lock()
	defer d.table.probes.mu.Unlock()
	return d.table.probes.serial
}

func (d dir) probers() []*child {
	d.table.probes.mu.Lock()
	defer d.table.probes.mu.Unlock()
	return append([]*child(nil), d.table.probes.living...)
}

func TestProbeGivesUsageAndLeavesTheMountFree(t *testing.T) {
	d := newDir(t)
	const name = "not\xffUTF-8"
	d.must(unix.Mount("tmpfs", d.mkdir(name), "tmpfs", 0, "size=1m,nr_inodes=10"))
	d.must(os.WriteFile(d.at(name+"/file"), make([]byte, 256<<10), 0o600))
	state := d.table.Look(d.at(name))
	want := Answer{Health: policy.Health_HEALTHY}
	want.Usage = prober.Usage{Bytes: 1 << 20, FreeBytes: 768 << 10, AvailableBytes: 768 << 10, Inodes: 10, FreeInodes: 8}
	if got := d.table.Probe(t.Context(), state, Ask{Kind: prober.Statfs, Limit: never}); got != want {
		t.Errorf("got %+v", got)
	}
	d.expect(d.table.Probe(t.Context(), state, Ask{}), policy.Health_NOT_PROBED, 0)
	d.must(unix.Unmount(d.at(name), 0))
	if !skipsLines() { // since Linux 5.8 a stat names its mount
		// The directory below answers, and that says nothing of the mount.
		d.expect(d.table.Probe(t.Context(), state, Ask{Limit: never}), policy.Health_NOT_PROBED, 0)
	}
}

func TestProbeTellsErrorsApart(t *testing.T) {
	d := newDir(t)
	for _, c := range []struct {
		errno  unix.Errno
		health policy.Health
		dead   bool
	}{
		{unix.ENOTCONN, policy.Health_STALE, true}, {unix.ESTALE, policy.Health_STALE, true},
		{unix.EIO, policy.Health_STALE, false}, {unix.EACCES, policy.Health_HEALTHY, false},
	} {
		name := unix.ErrnoName(c.errno)
		got := d.startedFUSE(name).answering(d.table.Look(d.at(name)), c.errno)
		if d.expect(got, c.health, c.errno); got.Dead() != c.dead {
			t.Errorf("%s: Dead is %v", name, got.Dead())
		}
	}
}

func TestADaemonThatDiesUnderAProbeIsDead(t *testing.T) {
	d := newDir(t)
	f := d.startedFUSE("t")
	result := d.beginProbe(t.Context(), "t", never)
	f.take()
	f.die()
	d.expect(result(), policy.Health_STALE, unix.ENOTCONN)
}

func TestG11HungMountsShareOneProcessAndHideNoOther(t *testing.T) {
	d := newDir(t)
	ctx, cancel := context.WithCancel(t.Context())
	var results []func() Answer
	for i := range 100 {
		d.hungFUSE(fmt.Sprint(i))
		results = append(results, d.beginProbe(ctx, fmt.Sprint(i), never))
	}
	d.tmpfs("healthy")
	d.expect(d.probe("healthy", never), policy.Health_HEALTHY, 0)
	d.expect(d.probe("0", soon), policy.Health_HUNG, 0)
	if n := len(d.probers()); n != 1 {
		t.Errorf("%d processes", n)
	}
	cancel()
	for i, result := range results {
		d.expect(result(), policy.Health_NOT_PROBED, 0)
		d.until("a mount that nobody asks about to be free", func() bool { return unix.Unmount(d.at(fmt.Sprint(i)), 0) == nil })
	}
}

func TestAHungMountDoesNotCutASlowOneShort(t *testing.T) {
	d := newDir(t)
	slow := d.startedFUSE("slow")
	result := d.beginProbe(t.Context(), "slow", never)
	request := slow.take()
	for i := range 2 * maxProbers {
		d.hungFUSE(fmt.Sprint(i))
		d.expect(d.probe(fmt.Sprint(i), soon), policy.Health_HUNG, 0)
	}
	slow.reply(request, unix.EIO, nil)
	d.expect(result(), policy.Health_STALE, unix.EIO)
	d.until("the first hung mount to be free", func() bool { return unix.Unmount(d.at("0"), 0) == nil })
}

func TestATeardownEndsOnlyItsOwnProbes(t *testing.T) {
	d := newDir(t)
	f := d.hungFUSE("stage")
	d.must(unix.Mount(d.at("stage"), d.mkdir("target"), "", unix.MS_BIND, ""))
	ofTarget, ofStage := d.beginProbe(t.Context(), "target", never), d.beginProbe(t.Context(), "stage", never)
	if n := d.touches(); n != 1 {
		t.Errorf("one filesystem was touched %d times", n)
	}
	d.table.StopProbes(d.at("target"))
	d.expect(ofTarget(), policy.Health_NOT_PROBED, 0)
	d.until("the target to be free", func() bool { return unix.Unmount(d.at("target"), 0) == nil })
	f.die()
	d.expect(ofStage(), policy.Health_STALE, unix.ENOTCONN)
}

func TestG11AProbeThatCannotBeKilledIsNotRepeated(t *testing.T) {
	d := newDir(t)
	stuck, freed := d.startedFUSE("stuck"), d.hungFUSE("freed")
	ctx, cancel := context.WithCancel(t.Context())
	first, second := d.beginProbe(ctx, "stuck", never), d.beginProbe(ctx, "freed", never)
	request, killed := stuck.take(), d.probers()[0]
	cancel()
	first()
	second()
	for range 3 {
		d.expect(d.probe("stuck", soon), policy.Health_HUNG, 0)
	}
	if n := d.touches(); n != 2 {
		t.Errorf("%d touches, want the first two alone", n)
	}
	// The other mount of the killed prober does not share its fate.
	freed.die()
	d.expect(d.probe("freed", never), policy.Health_STALE, unix.ENOTCONN)

	if _, _, errno := unix.Syscall(unix.SYS_PROCESS_MRELEASE, ^uintptr(0), 0, 0); errno == unix.EBADF {
		d.until("the killed prober's memory to be free", func() bool {
			threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", killed.pid))
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/status", killed.pid, threads[len(threads)-1].Name()))
			return regexp.MustCompile(`RssAnon:\s+\d{1,3} kB`).Match(status)
		})
	}

	result := d.beginProbe(t.Context(), "stuck", never)
	stuck.reply(request, unix.EIO, nil)
	stuck.reply(stuck.take(), unix.EHOSTDOWN, nil)
	d.expect(result(), policy.Health_STALE, unix.EHOSTDOWN)
}

func TestG11CloseDoesNotWaitForAHungMount(t *testing.T) {
	d := newDir(t)
	f := d.startedFUSE("t")
	result := d.beginProbe(t.Context(), "t", never)
	f.take()
	d.table.Close()
	d.expect(result(), policy.Health_NOT_PROBED, 0)
	d.expect(d.probe("t", never), policy.Health_NOT_PROBED, 0)
}

func TestAProberThatDiesIsReplaced(t *testing.T) {
	d := newDir(t)
	d.hungFUSE("hung")
	result := d.beginProbe(t.Context(), "hung", never)
	d.must(d.probers()[0].process.Kill())
	d.expect(result(), policy.Health_NOT_PROBED, 0)
	var all sync.WaitGroup
	for i := range 20 {
		d.tmpfs(fmt.Sprint(i))
		all.Go(func() { d.expect(d.probe(fmt.Sprint(i), never), policy.Health_HEALTHY, 0) })
	}
	all.Wait()
}

func TestG12OneMountsESTALEIsNotAnothersAnswer(t *testing.T) {
	d := newDir(t)
	f := d.startedFUSE("old")
	d.must(unix.Mount(d.at("old"), d.mkdir("new"), "", unix.MS_BIND, ""))
	ofOld, ofNew := d.beginProbe(t.Context(), "old", never), d.beginProbe(t.Context(), "new", never)
	answered := make(chan Answer, 1)
	go func() { answered <- ofNew() }()
	d.until("the answer", func() bool {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(f.fd), Events: unix.POLLIN}}, 0); n > 0 {
			f.reply(f.take(), map[bool]unix.Errno{true: unix.ESTALE, false: unix.EACCES}[d.touches() == 1], nil)
		}
		return len(answered) > 0
	})
	d.expect(ofOld(), policy.Health_STALE, unix.ESTALE)
	d.expect(<-answered, policy.Health_HEALTHY, unix.EACCES)
}

func TestOnlyAProbeKnowsABoundNodeThatTheKernelHasNotNamed(t *testing.T) {
	d := newDir(t)
	d.needsRoot(unix.Mknod(d.at("node"), unix.S_IFBLK|0o600, int(unix.Mkdev(259, 77))))
	want := prober.Node{Device: "259:77"}
	if got, known := d.table.Look(d.at("node")).Node(); !known || got != want {
		t.Errorf("the node itself is %+v", got)
	}
	d.must(os.WriteFile(d.at("target"), nil, 0o600))
	d.must(unix.Mount(d.at("node"), d.at("target"), "", unix.MS_BIND, ""))
	for _, want.Removed = range []bool{false, true} {
		if _, known := d.table.Look(d.at("target")).Node(); known {
			t.Error("the bind is known without a probe")
		}
		if got := d.probe("target", never).Node; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		_ = os.Remove(d.at("node"))
	}
}
