package mounts

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"
)

const rootLine = "1 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"

func indexOf(text string) (_ *index, skipped int) {
	x := newIndex()
	c := changesIn(text, x)
	x.apply(c)
	return x, c.skipped
}

// fedTable is a table whose every reading waits for a text, and that only Refresh outdates.
func fedTable(t *testing.T) (table *Table, texts chan<- string) {
	table = Open(slog.New(slog.DiscardHandler))
	table.Close()
	quiet, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	feed := make(chan string)
	table.watch, table.listing, table.text = quiet, nil, func(int) (string, error) {
		if text := <-feed; text != "" {
			return text, nil
		}
		return "", errors.New("unreadable")
	}
	t.Cleanup(func() { close(feed); table.Close() })
	return table, feed
}

func TestG11OneReadingServesAllAndNoneGetsAnOlderOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, texts := fedTable(t)
		ask := func(count int) chan int {
			lines := make(chan int, count)
			for range count {
				go func() {
					_ = table.search(time.Now().Add(time.Second), func(_ *reading, x *index) { lines <- len(x.byID) })
				}()
				synctest.Wait()
			}
			return lines
		}
		early := ask(50)
		table.Refresh() // a change while the first reading runs
		late := ask(50)
		texts <- rootLine
		synctest.Wait()
		texts <- rootLine + "2 1 0:5 / /new rw - tmpfs new rw\n"
		for range 50 {
			if before, after := <-early, <-late; before != 1 || after != 2 {
				t.Fatalf("got tables of %d and %d lines", before, after)
			}
		}
	})
}

// The runtime signals its own threads all the time, and a signal ends a poll with EINTR.
func TestASignalIsNoChangeOfTheTable(t *testing.T) {
	table, _ := fedTable(t)
	var stop atomic.Bool
	var sender sync.WaitGroup
	defer sender.Wait()
	defer stop.Store(true)
	sender.Go(func() {
		for !stop.Load() {
			_ = unix.Kill(os.Getpid(), unix.SIGURG)
		}
	})
	for i := range 200_000 {
		if changed(table.watch) {
			t.Fatalf("poll %d found a change", i)
		}
	}
}

func TestG11ATableThatHangsIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, texts := fedTable(t)
		began := time.Now()
		for range 3 {
			if p := table.Look("/absent"); p.Evidence || !p.TimedOut {
				t.Errorf("got %+v", p)
			}
			time.Sleep(time.Millisecond)
		}
		if took := time.Since(began); took > 2*time.Second {
			t.Errorf("the looks took %v", took)
		}
		texts <- ""
		synctest.Wait()
		go func() { texts <- rootLine }()
		if p := table.Look("/absent"); describe(p) != "absent" {
			t.Errorf("after a failed reading: %+v", p)
		}
	})
}

func TestG11ALineThatCannotBeReadCostsThatLineAlone(t *testing.T) {
	s, skipped := indexOf(rootLine + "garbage\n\n7 x 0:1 / /bad rw - tmpfs t rw\n" +
		"2 1 0:5 / /empty ro,nosuid master:3 - tmpfs  rw,size=4k\n" +
		"3 1 0:6 / /dash rw - tmpfs - rw, odd - shared:1\n" +
		"4 1 0:7 / /short")
	if skipped != 3 {
		t.Errorf("%d lines were skipped", skipped)
	}
	want := &Mount{ID: 2, reusedID: 2, Point: "/empty", FsType: "tmpfs", Device: "0:5", Options: []string{"ro", "nosuid"}, SuperOptions: []string{"rw", "size=4k"}, root: "/"}
	if diff := cmp.Diff(want, s.top(s.within("/empty")).mount(), cmp.AllowUnexported(Mount{})); diff != "" {
		t.Error(diff)
	}
	if !s.covering("/empty").follows || s.covering("/dash").follows || s.covering("/short").id != 4 {
		t.Error("a line was misread")
	}
}

func TestLinesAreReadAsMountUtilsReadsThem(t *testing.T) {
	d := newDir(t)
	d.bind("a/b", "c")
	text, err := readMountInfo(0)
	d.must(err)
	for row := range strings.Lines(text) {
		d.must(os.WriteFile(d.at("line"), []byte(row), 0o600))
		theirs, err := mountutils.ParseMountInfo(d.at("line"))
		if err != nil || strings.Contains(row, `\`) {
			continue
		}
		l, _ := parseRow(row)
		if m, info := l.mount(), theirs[0]; m.ID != info.ID || int(l.parent) != info.ParentID || m.root != info.Root || m.FsType != info.FsType ||
			!slices.Equal(m.Options, info.MountOptions) || !slices.Equal(m.SuperOptions, info.SuperOptions) {
			t.Errorf("got %+v, want %+v", m, info)
		}
	}
}

func TestAReusedIDMakesNoEndlessStack(t *testing.T) {
	s, _ := indexOf(rootLine + "2 1 0:5 / /t rw - tmpfs t rw\n1 2 0:6 / /t rw - tmpfs t rw\n")
	if s.covering("/t").point != "/t" {
		t.Error("the mount was lost")
	}
}

func TestOldKernelsAreKnown(t *testing.T) {
	for release, want := range map[string]bool{"3.10.0-1160.el7.x86_64": true, "5.4.0": true, "5.8.0": false, "5.15.0-1-aws": false, "6.1": false, "": true} {
		if before58(release) != want {
			t.Errorf("%q: want %v", release, want)
		}
	}
}

func TestG11AHungDirectoryHoldsOneThreadAndNoOtherPath(t *testing.T) {
	d := newDir(t)
	f := d.hungFUSE("hung")
	if p := d.table.look(d.at("hung/pod/t"), time.Now().Add(soon)); p.Evidence || !p.TimedOut {
		t.Errorf("got %+v", p)
	}
	for range 512 { // more than the guard has threads
		if p := d.table.Look(d.at("hung/pod/t")); p.Evidence || p.TimedOut {
			t.Fatalf("a later look got %+v", p)
		}
	}
	if got := describe(d.table.Look(d.at("t"))); got != "absent" {
		t.Errorf("another path is %s", got)
	}
	f.die()
	d.until("the look to end", func() bool { return unix.Unmount(d.at("hung"), 0) == nil })
	d.mkdir("hung/pod")
	d.until("evidence", func() bool { return d.table.Look(d.at("hung/pod/t")).Evidence })
}

func TestAMountThatHasJustAppearedIsNotTouched(t *testing.T) {
	d := newDir(t)
	if fd, err := unix.Openat2(unix.AT_FDCWD, d.root, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC}); err != nil || unix.Close(fd) != nil {
		t.Skip("this kernel has no openat2")
	}
	d.hungFUSE("t")
	if content, err := readContent(d.at("t")); !content.Mounted || err != nil {
		t.Errorf("got %v, %v", content, err)
	}
}

// NFS gives each folder of an export the same device and the root "/". Only the source names the folder.
func TestFoldersOfOneNFSExportAreFilesystemsOfTheirOwn(t *testing.T) {
	s, _ := indexOf(rootLine + `2 1 0:52 / /a rw - nfs4 server:/export/pvc-a rw
3 1 0:52 / /b rw - nfs4 server:/export/pvc-b rw
4 1 0:52 / /bind-of-a ro - nfs4 server:/export/pvc-a rw
`)
	at := func(path string) Filesystem { return s.top(s.within(path)).mount().Filesystem() }
	if at("/a") == at("/b") || at("/a") != at("/bind-of-a") {
		t.Errorf("a is %v, b is %v, and the bind of a is %v", at("/a"), at("/b"), at("/bind-of-a"))
	}
}
