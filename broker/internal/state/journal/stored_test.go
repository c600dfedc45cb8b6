package journal

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// The boot in which the broker of the fixture was killed, and the end of its lease.
const (
	killedBoot  = "37815806-bad6-4b92-8f91-af99f6e4b803"
	killedLease = 671761498918 * time.Nanosecond
)

// openKilled opens the journal that version 1 left, at this time since the same boot.
func openKilled(t *testing.T, uptime time.Duration) (j *Journal, path string) {
	t.Helper()
	archive, err := txtar.ParseFile("../../../testdata/state-v1-killed.txtar")
	must(t, err)
	unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(archive.Files[0].Data)))
	must(t, err)
	content, err := io.ReadAll(unpacked)
	must(t, err)
	disk := &file{path: filepath.Join(t.TempDir(), "journal.db"), locked: unshared, log: quiet}
	must(t, os.WriteFile(disk.path, content, 0o600))
	j = Start(disk, disk.read, Boot{killedBoot, func() time.Duration { return uptime }}, quiet)
	j.AwaitOpen(time.Minute)
	return j, disk.path
}

func TestTheRecordsAndLeaseOfVersion1OpenWhole(t *testing.T) {
	t.Parallel()
	const instance wire.InstanceID = "/tmp/cw2069111415/d2.sock@65024.10031704.1798714644636129531"
	at := time.Date(2026, 12, 31, 10, 57, 25, 0, time.UTC)
	details := func(path string, context map[string]string) Details {
		return Details{
			StagingPath: path, AccessMode: policy.AccessMode_SINGLE_NODE_WRITER, AccessType: policy.AccessType_FILESYSTEM,
			VolumeContext: ContextOf(context),
		}
	}
	for uptime, first := range map[time.Duration]bool{killedLease - time.Second: true, killedLease + time.Second: false} {
		j, _ := openKilled(t, uptime)
		book := j.Book("test.csi")
		for _, want := range []Record{{
			Key: Key{method.Attach, "fail-held", "node"}, Details: details("", nil),
		}, {
			Key: Key{method.Stage, "opening", "/tmp/stored/opening"}, Details: details("/tmp/stored/opening", nil),
			Intent: Intent{Renewed: at, First: first, TargetExisted: true}, Doubts: []wire.InstanceID{instance},
		}, {
			Key: Key{method.Stage, "plain", "/tmp/stored/plain"}, Details: details("/tmp/stored/plain", map[string]string{"share": "two"}),
			Success: Success{
				At: at, Arguments: "d66802d811b67705f2098857efb25f41", Instance: instance,
				StageRequest: "CgVwbGFpbhoRL3RtcC9zdG9yZWQvcGxhaW4iBhoCCAESADIMCgVzaGFyZRIDdHdv",
			},
		}} {
			if diff := cmp.Diff(want, book.Get(want.Key), cmpopts.IgnoreFields(Record{}, "Boot", "Touched"), cmpopts.EquateApproxTime(time.Second)); diff != "" {
				t.Errorf("at %s (-want +got):\n%s", uptime, diff)
			}
		}
		if book.Len() != 5 {
			t.Errorf("%d of 5 records are there", book.Len())
		}
		must(t, j.Close())
	}
}

func TestG8TheCredentialsThatVersion1StoredLeaveTheFile(t *testing.T) {
	t.Parallel()
	j, path := openKilled(t, killedLease+time.Hour)
	got := j.Book("test.csi").Get(Key{method.Stage, "staged", "/tmp/stored/staged"})
	want := map[string]string{"options": "vers=3,password=[redacted]", "share": "one"}
	if diff := cmp.Diff(want, got.VolumeContext.Map()); diff != "" || got.Success.IsZero() || got.Success.StageRequest != "" {
		t.Errorf("the success is %+v (-want +got):\n%s", got.Success, diff)
	}
	// The broker has served no call, and is not stopped.
	content, err := os.ReadFile(path)
	must(t, err)
	for what, text := range map[string]string{"password": "stored-by-v1", "request": "CgZzdGFnZWQa", "hash of the request": "8f287937f2367a95"} {
		if bytes.Contains(content, []byte(text)) {
			t.Errorf("the file still has the %s", what)
		}
	}
	must(t, j.Close())
	j = open(t, path)
	if book := j.Book("test.csi"); book.Len() != 5 || !cmp.Equal(want, book.Get(got.Key).VolumeContext.Map()) {
		t.Errorf("the next start finds %+v", book.All())
	}
	must(t, j.Close())
}
