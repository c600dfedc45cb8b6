package mounts

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"
)

// refusal holds the errno that a process's listmount and statmount are to get.
const refusal = "CSIWARD_TEST_REFUSAL"

// refuseListing does to this process what a container's seccomp profile may do.
func refuseListing(errno uint32) error {
	const load, equal, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: load}, {Code: equal, K: unix.SYS_LISTMOUNT, Jt: 1}, {Code: equal, K: unix.SYS_STATMOUNT, Jf: 1},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | errno}, {Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, failure := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); failure != 0 {
		return failure
	}
	return nil
}

// refusedIfAsked lets the table be listed once, so that the refusal meets one that is in use.
func (d dir) refusedIfAsked() {
	if errno, err := strconv.ParseUint(os.Getenv(refusal), 10, 32); err == nil {
		d.table.Look(d.root)
		d.must(refuseListing(uint32(errno)))
	}
}

func TestLooksAreTheSameWhereListingIsRefused(t *testing.T) {
	newDir(t)
	for _, errno := range []unix.Errno{unix.ENOSYS, unix.EPERM} {
		child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^Test(Look|G4BoundElsewhere|ATable.*|ARemount.*|OfDevice.*)$")
		child.Env = append(os.Environ(), fmt.Sprint(refusal, "=", int(errno)))
		if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestATableThatFollows") {
			t.Errorf("with %v: %v\n%s", errno, err, out)
		}
	}
}

func canList() bool {
	_, err := listMounts(nil)
	return err == nil
}

// fromMountInfo returns a new table that knows only what mountinfo says now.
func fromMountInfo() *Table {
	table := Open(slog.New(slog.DiscardHandler))
	table.listing = nil
	return table
}

func (d dir) expectAsMountInfo(after string, names ...string) {
	d.Helper()
	fresh := fromMountInfo()
	defer fresh.Close()
	for _, name := range names {
		got, want := d.table.Look(d.at(name)), fresh.Look(d.at(name))
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(PathState{}, Mount{}), cmpopts.IgnoreFields(Mount{}, "ID"), cmpopts.IgnoreFields(PathState{}, "ext4")); diff != "" {
			d.Fatalf("%s after %s: %s", name, after, diff)
		}
		if got.Mounted && d.table.BoundElsewhere(got) != fresh.BoundElsewhere(want) {
			d.Fatalf("%s after %s: only one table has it bound elsewhere", name, after)
		}
	}
}

func TestATableThatFollowsChangesAgreesWithANewOne(t *testing.T) {
	places := []string{"a", "a/t", "a/t/sub", "a/u", "b", "b/t", "b/t t#", "private/n"}
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			d, random := newDir(t), rand.New(rand.NewPCG(seed, 0))
			d.tmpfs("private")
			d.must(unix.Mount("", d.at("private"), "", unix.MS_PRIVATE, ""))
			pick := func() string {
				path := d.at(places[random.IntN(len(places))])
				_ = os.MkdirAll(path, 0o700) // it may lie on a read-only mount
				return path
			}
			flags := func() uintptr {
				return uintptr(random.Uint32()) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME | unix.MS_NODIRATIME |
					unix.MS_STRICTATIME | unix.MS_NOSYMFOLLOW | unix.MS_SYNCHRONOUS | unix.MS_DIRSYNC | unix.MS_LAZYTIME)
			}
			steps := []func() error{
				func() error {
					return unix.Mount([]string{"", "a source"}[random.IntN(2)], pick(), "tmpfs", flags(), "size=8k")
				},
				func() error {
					to := pick()
					return errors.Join(unix.Mount(pick(), to, "", unix.MS_BIND, ""), unix.Mount("", to, "", unix.MS_SLAVE, ""))
				},
				func() error { return unix.Unmount(pick(), unix.MNT_DETACH) },
				func() error { return unix.Unmount(pick(), 0) },
				func() error {
					d.tmpfs("private/m")
					d.table.Look(d.at("private/m"))
					defer unix.Unmount(d.at("private/m"), 0) //nolint:errcheck // for a move that is refused
					return unix.Mount(d.at("private/m"), pick(), "", unix.MS_MOVE, "")
				},
				func() error {
					return unix.Mount("", pick(), "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|flags(), "")
				},
			}
			for i := range 30 {
				var done []error // a step that the kernel refuses changes nothing
				for range 1 + random.IntN(3) {
					done = append(done, steps[random.IntN(len(steps))]())
				}
				d.table.Refresh() // a change of propagation is not announced
				d.expectAsMountInfo(fmt.Sprint("round ", i, done), places...)
			}
		})
	}
}

func TestATableFindsAMountThatWasMadeEarlyAndAttachedLate(t *testing.T) {
	d := newDir(t)
	early, err := unix.OpenTree(unix.AT_FDCWD, d.mkdir("source"), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	d.must(err)
	defer unix.Close(early)
	d.tmpfs("t")
	d.expectAsMountInfo("a later mount", "t")
	d.must(unix.MoveMount(early, "", unix.AT_FDCWD, d.at("t"), unix.MOVE_MOUNT_F_EMPTY_PATH))
	d.expectAsMountInfo("the early one", "t")
}

func TestATableFindsMountsBelowARenamedDirectory(t *testing.T) {
	for _, first := range []string{"old/t", "new/t", "new/below"} {
		d := newDir(t)
		d.tmpfs("old/t")
		d.tmpfs("old/below/sub")
		d.expectAsMountInfo("mounting", "old/t")
		d.must(os.Rename(d.at("old"), d.at("new")))
		d.mkdir("old/t")
		if first == "new/below" && d.table.listing != nil {
			d.table.listing.begun = time.Now().Add(-listingLife)
		}
		d.tmpfs("another")
		d.expectAsMountInfo("the rename", first, "old/t", "new/t", "new/below")
	}
}

func TestARemountThatIsNotAnnouncedShowsAfterRefresh(t *testing.T) {
	d := newDir(t)
	d.tmpfs("t")
	d.table.Look(d.at("t"))
	super, err := unix.Fspick(unix.AT_FDCWD, d.at("t"), unix.FSPICK_CLOEXEC)
	d.must(err)
	defer unix.Close(super)
	d.must(errors.Join(unix.FsconfigSetFlag(super, "ro"), unix.FsconfigReconfigure(super)))
	d.table.Refresh()
	if top := d.table.Look(d.at("t")).Top; !slices.Contains(top.SuperOptions, "ro") || !slices.Contains(top.Options, "rw") {
		t.Errorf("got %+v", top)
	}
}

func TestATableNamesAHungMountWithoutTouchingIt(t *testing.T) {
	d := newDir(t)
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	d.must(err)
	defer unix.Close(fd)
	d.must(unix.Mount("bucket", d.mkdir("t"), "fuse.s3fs", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	if top := d.table.Look(d.at("t")).Top; top == nil || top.FsType != "fuse.s3fs" {
		t.Errorf("got %+v", top)
	}
	d.expectAsMountInfo("mounting", "t")
}

func TestOfDeviceFollowsMountsAndUnmounts(t *testing.T) {
	d := newDir(t)
	d.tmpfs("stage")
	d.bind("stage", "whole")
	d.bind("stage/folder", "part")
	device := d.table.Look(d.at("stage")).Top.Device
	for _, mounted := range []bool{true, false} {
		found, _, err := d.table.OfDevice(device, 0)
		d.must(err)
		has := func(name string, node bool) bool {
			return slices.ContainsFunc(found, func(m Shown) bool { return m.MaybeNode == node && slices.Contains(m.Points, d.at(name)) })
		}
		if has("whole", false) != mounted || has("part", true) != mounted || has("part", false) {
			t.Errorf("mounted is %v, and got %v", mounted, found)
		}
		_, _ = unix.Unmount(d.at("whole"), 0), unix.Unmount(d.at("part"), 0)
	}
}

func TestOfDeviceAfterAMomentHasEveryLaterMount(t *testing.T) {
	d := newDir(t)
	d.tmpfs("stage")
	device, seen := d.table.Look(d.at("stage")).Top.Device, Moment(0)
	d.table.listing = undying(d.table.listing)
	for i, names := range [][]string{{"m"}, {"z", "a"}, {}, {"n"}} {
		var want, got []string
		for _, name := range names {
			d.bind("stage", name)
			d.bind("stage/folder", name+"-part")
			d.table.Look(d.at(name))
			want = append(want, d.at(name), d.at(name+"-part"))
		}
		found, now, err := d.table.OfDevice(device, seen)
		d.must(err)
		for _, m := range found {
			got = append(got, m.Points...)
		}
		if seen = now; i > 0 && !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestAListedTableReadsOnlyNewMountsAndNeverReusesAnID(t *testing.T) {
	d := newDir(t)
	seen := map[int]bool{}
	var first *line
	for range 100 { // more than one call of listmount takes
		d.tmpfs(fmt.Sprint("other/", len(seen)))
		d.bind("source", "t")
		seen[d.table.Look(d.at("t")).Top.ID] = true
		d.must(unix.Unmount(d.at("t"), 0))
		if first == nil {
			first, d.table.listing = d.table.index.root, undying(d.table.listing)
		}
	}
	if d.table.index.root != first {
		t.Error("a mount that stayed was read again")
	}
	if (d.table.listing != nil) != canList() || canList() && len(seen) != 100 {
		t.Errorf("100 mounts had %d IDs, with the listing %v", len(seen), d.table.listing)
	}
}

func undying(ls *listing) *listing {
	if ls != nil {
		ls.begun = time.Now().Add(time.Hour)
	}
	return ls
}

func BenchmarkLook(b *testing.B) {
	root := b.TempDir()
	mount := func(path string) {
		if err := errors.Join(os.MkdirAll(path, 0o700), unix.Mount("tmpfs", path, "tmpfs", 0, "")); err != nil {
			b.Fatal(err)
		}
	}
	mount(root)
	defer unix.Unmount(root, unix.MNT_DETACH) //nolint:errcheck // or it ends with the namespace
	_ = unix.Mount("", root, "", unix.MS_SHARED, "")
	target := func(pod int) string { return fmt.Sprintf("%s/pods/%d/volumes/kubernetes.io~csi/pv/mount", root, pod) }
	for pod := range 2000 {
		mount(target(pod))
	}
	listed := Open(slog.New(slog.DiscardHandler))
	for way, table := range map[string]*Table{"listed": listed, "mountinfo": fromMountInfo()} {
		for name, d := range map[string]staleness{"unchanged": nothing, "refreshed": allOptions, "changed": allMounts} {
			b.Run(way+"/"+name, func(b *testing.B) {
				for path := target(7); b.Loop(); {
					if table.outdate(d); !table.Look(path).Mounted {
						b.Fatal("it is not mounted")
					}
				}
			})
		}
		table.Close()
	}
}
