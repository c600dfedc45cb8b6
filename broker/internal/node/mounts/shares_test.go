package mounts

import (
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/plugins/policy"
)

// as returns the state of a mount that passes for a share.
func (d dir) as(name, fsType, source string) PathState {
	state := d.table.Look(d.at(name))
	share := *state.Top
	share.FsType, share.source = fsType, source
	state.Top = &share
	return state
}

// answering probes a mount whose daemon gives these errors in turn, and then the last to every request.
func (f daemon) answering(state PathState, errnos ...unix.Errno) Answer {
	answered := make(chan Answer, 1)
	go func() { answered <- f.table.Probe(f.Context(), state, Ask{Limit: never}) }()
	f.until("the answer", func() bool {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(f.fd), Events: unix.POLLIN}}, 0); n > 0 {
			f.reply(f.take(), errnos[0], nil)
			errnos = errnos[min(1, len(errnos)-1):]
		}
		return len(answered) > 0
	})
	return <-answered
}

func TestWhatAnErrorAtTheRootMeans(t *testing.T) {
	d := newDir(t)
	for i, c := range []struct {
		fsType, option string
		errno          unix.Errno
		health         policy.Health
		failing        bool
	}{
		{"cifs", "", unix.ENOENT, policy.Health_HEALTHY, true},
		{"cifs", "", unix.ESTALE, policy.Health_HEALTHY, true},
		{"ceph", "", unix.EACCES, policy.Health_HEALTHY, true},
		{"nfs4", "sec=sys", unix.EACCES, policy.Health_HEALTHY, true},
		{"fuse", "", unix.ESHUTDOWN, policy.Health_HEALTHY, true},
		{"nfs4", "sec=krb5p", unix.EACCES, policy.Health_HEALTHY, false},
		{"nfs4", "sec=krb5", unix.EKEYEXPIRED, policy.Health_HEALTHY, false},
		{"fuse", "", unix.ENOMEM, policy.Health_HEALTHY, false},
		{"cifs", "", unix.EHOSTDOWN, policy.Health_HUNG, false},
		{"cifs", "", unix.EAGAIN, policy.Health_HUNG, false},
		{"nfs", "soft", unix.EIO, policy.Health_HUNG, false},
		{"nfs", "softerr", unix.ETIMEDOUT, policy.Health_HUNG, false},
		{"nfs", "", unix.ESTALE, policy.Health_STALE, false},
	} {
		f := d.startedFUSE(fmt.Sprint(i))
		state := d.as(fmt.Sprint(i), c.fsType, "nowhere")
		state.Top.SuperOptions = []string{c.option}
		if got := f.answering(state, c.errno); got.Health != c.health || got.Errno != c.errno || got.Failing != c.failing || got.Failing && got.Dead() {
			t.Errorf("%s %s answers %s: got %+v", c.fsType, c.option, unix.ErrnoName(c.errno), got)
		}
	}
}

func TestADenialByTheKernelIsNoFailure(t *testing.T) {
	d := newDir(t)
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Mount("test", d.mkdir("theirs"), "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=1000,group_id=1000", fd))
	}
	d.needsRoot(err)
	if got := d.probe("theirs", never); got != (Answer{Health: policy.Health_HEALTHY, Errno: unix.EACCES}) {
		t.Errorf("another user's mount without allow_other: got %+v", got)
	}
}

func TestAPathThatHasGoneIsNoLostFolder(t *testing.T) {
	d := newDir(t)
	d.tmpfs("t")
	state := d.table.Look(d.at("t"))
	d.must(unix.Unmount(d.at("t"), 0))
	d.must(unix.Rmdir(d.at("t")))
	d.expect(d.table.Probe(t.Context(), state, Ask{Limit: never}), policy.Health_NOT_PROBED, 0)
}

func TestABoundFolderThatIsRemovedFromADiskFails(t *testing.T) {
	d := newDir(t)
	d.must(unix.Mount(d.mkdir("folder"), d.mkdir("t"), "", unix.MS_BIND, ""))
	state := d.as("t", "ext3", "/dev/sda")
	state.Top.Device = "8:0"
	for _, removed := range []bool{false, true} {
		if got := d.table.Probe(t.Context(), state, Ask{Limit: never}); got.Health != policy.Health_HEALTHY || got.Failing != removed {
			t.Errorf("removed is %t: got %+v", removed, got)
		}
		_ = unix.Rmdir(d.at("folder"))
	}
}

func TestAShareIsSlowAndNotHungWhileItsServerMovesData(t *testing.T) {
	d := newDir(t)
	var moved atomic.Uint64
	d.table.nfs.parse = func(io.Reader) map[string]counters {
		return map[string]counters{"a": {server: "busy", bytes: moved.Add(1)}, "b": {server: "gone", bytes: 1, requests: moved.Load()}}
	}
	for name, health := range map[string]policy.Health{"busy": policy.Health_HEALTHY, "gone": policy.Health_HUNG} {
		d.hungFUSE(name)
		state := d.as(name, "nfs4", name+":/export")
		d.table.serverOf(state.Top).follow()
		d.until("data", func() bool { return name == "gone" || d.table.serverOf(state.Top).silence() < silent })
		d.expect(d.table.Probe(t.Context(), state, Ask{Limit: soon}), health, 0)
	}
}

func TestTheWatchLeavesASlowShareAloneOnlyWhileItIsUsed(t *testing.T) {
	d := newDir(t)
	var moved atomic.Uint64
	d.table.nfs.parse = func(io.Reader) map[string]counters {
		return map[string]counters{"a": {server: "busy", bytes: moved.Add(1)}, "b": {server: "asked", requests: moved.Load()}}
	}
	for name, touches := range map[string]uint64{"busy": 0, "asked": 0, "idle": 1} {
		d.tmpfs(name)
		state, before := d.as(name, "nfs4", name+":/export"), d.touches()
		d.table.probes.rests.answered(topic{filesystem: state.Top.Filesystem()}, Answer{Health: policy.Health_HEALTHY}, slow, false, time.Now())
		d.table.serverOf(state.Top).follow()
		d.until("data", func() bool { return name == "idle" || d.table.serverOf(state.Top).disuse() < quiet })
		for _, watch := range []bool{false, true} {
			d.expect(d.table.Probe(t.Context(), state, Ask{Limit: never, Watch: watch}), policy.Health_HEALTHY, 0)
		}
		if got := d.touches() - before; got != touches {
			t.Errorf("%s was touched %d times", name, got)
		}
	}
}

func TestOneSlowAnswerOfAShareIsNoReasonToRest(t *testing.T) {
	var rs rests
	now := time.Now()
	for _, want := range []bool{false, true} {
		rs.answered(topic{}, Answer{Health: policy.Health_HEALTHY}, slow, true, now)
		now = now.Add(2 * slow)
		if _, resting := rs.last(topic{}, Ask{}, now); resting != want {
			t.Errorf("resting is %t", resting)
		}
	}
}

func TestAShareWithNoSessionIsNotTouched(t *testing.T) {
	d := newDir(t)
	var back atomic.Bool
	d.table.smb.file, d.table.smb.parse = "/dev/null", func(io.Reader) map[string]counters {
		return map[string]counters{"files/team": {server: "files", disconnected: !back.Load()}}
	}
	d.tmpfs("t")
	state := d.as("t", "cifs", "//Files/Team/folder")
	for _, kind := range []prober.Kind{prober.Stat, prober.Statfs} {
		d.expect(d.table.Probe(t.Context(), state, Ask{Kind: kind, Limit: soon, Since: time.Now()}), policy.Health_HUNG, unix.EHOSTDOWN)
	}
	if n := d.touches(); n != 0 {
		t.Errorf("it was touched %d times", n)
	}
	back.Store(true)
	d.expect(d.table.Probe(t.Context(), state, Ask{Limit: never}), policy.Health_HEALTHY, 0)
}

// A server that closes a share keeps the login. The kernel then connects to the share again only when it is used.
func TestAShareThatWasClosedUnderAGoodLoginIsTouched(t *testing.T) {
	d := newDir(t)
	d.table.smb.file, d.table.smb.parse = "/dev/null", func(io.Reader) map[string]counters {
		down := counters{server: "files", disconnected: true}
		return map[string]counters{"files/closed": down, "files/no login": down, "files/unknown": down}
	}
	session := func(ipc, share string) string {
		return "\n\t1) Address: 10.0.0.1 Uses: 1\n\n\tShares: \n\t0) IPC: " + ipc + "\n\n\t1) \\\\files\\" + share +
			" Mounts: 1 DevInfo: 0x20\n\tPathComponentMax: 255 Status: 1\n\ttid: 0x5\tDISCONNECTED \n"
	}
	const ipc = "\\\\files\\IPC$ Mounts: 1 DevInfo: 0x0\n\tPathComponentMax: 0 Status: 1\n\ttid: 0x1"
	d.table.smb.logins = d.at("DebugData")
	d.must(os.WriteFile(d.table.smb.logins, []byte(session(ipc+"\tDISCONNECTED ", "No Login")+session(ipc, "Closed")+session("none", "unknown")), 0o600))
	d.tmpfs("t")
	for _, share := range []string{"no login", "unknown"} {
		d.expect(d.table.Probe(t.Context(), d.as("t", "cifs", "//files/"+share), Ask{Limit: soon}), policy.Health_HUNG, unix.EHOSTDOWN)
	}
	closed := d.as("t", "cifs", "//files/closed")
	d.expect(d.table.Probe(t.Context(), closed, Ask{Limit: ProbeLimit}), policy.Health_HEALTHY, 0)

	f := d.startedFUSE("denied")
	d.expect(f.answering(d.as("denied", "cifs", "//files/closed"), unix.EACCES), policy.Health_HUNG, unix.EACCES)
}

func TestTheTouchThatFindsAShareClosedAsksAgain(t *testing.T) {
	d := newDir(t)
	f := d.startedFUSE("t")
	if got := f.answering(d.as("t", "cifs", "nowhere"), unix.EREMCHG, unix.ENOMEM); got.Failing || got.Health != policy.Health_HEALTHY {
		t.Errorf("got %+v", got)
	}
}

func TestTheKernelsCountersAreRead(t *testing.T) {
	nfs := nfsCounters(strings.NewReader(`device proc mounted on /proc with fstype proc
device [fd00::1]:/a\040b mounted on /m/a with fstype nfs4 statvers=1.1
	opts:	rw,vers=4.1
	bytes:	1 2 3 4 50 600 7 8
	per-op statistics
	        READ: 1 1 0 10 20 30 40 75 0
	       WRITE: 2 2 0 10 20 3000 400 3500 0
	     GETATTR: 9 9 0 10 20 30 40 75 0
device nfsd mounted on /proc/fs/nfsd with fstype nfsd
`))
	if want := map[string]counters{"/m/a": {server: "[fd00::1]", bytes: 650, transfers: 3, millis: 3575}}; !maps.Equal(nfs, want) {
		t.Errorf("got %+v", nfs)
	}
	smb := smbCounters(strings.NewReader(`Share (unique mount targets): 3

1) \\files\Two Logins	DISCONNECTED
SMBs: 38
Bytes read: 1  Bytes written: 20
Reads: 1 total 0 failed
Writes: 7 total 0 failed
2) \\files\Two Logins
Bytes read: 300  Bytes written: 0
3) \\files\down	DISCONNECTED
Bytes read: 0  Bytes written: 0
`))
	if want := map[string]counters{"files/two logins": {server: "files", bytes: 321, requests: 30}, "files/down": {server: "files", disconnected: true}}; !maps.Equal(smb, want) {
		t.Errorf("got %+v", smb)
	}
}

func TestOnlySlowTransfersThatMoveDataMakeAServerBusy(t *testing.T) {
	old := counters{bytes: 10, transfers: 10, millis: 10}
	for now, busy := range map[counters]bool{
		{bytes: 20, transfers: 12, millis: 9000}:   true,
		{bytes: 20, transfers: 9000, millis: 9000}: false, // a quick neighbour
		{bytes: 10, transfers: 12, millis: 9000}:   false, // a soft mount's timeouts
	} {
		if now.busySince(old) != busy {
			t.Errorf("%+v: busy is not %t", now, busy)
		}
	}
}
