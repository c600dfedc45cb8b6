package broker_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// restore fills the rig's state directory as a released broker left it.
func (r *rig) restore(fixture string) {
	archive, err := txtar.ParseFile(filepath.Join("testdata", fixture))
	must(r.t, err)
	for _, file := range archive.Files {
		name, packed := strings.CutSuffix(filepath.Join("state", file.Name), ".gz.b64")
		r.write(name, string(file.Data))
		if packed {
			unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(file.Data)))
			must(r.t, err)
			content, err := io.ReadAll(unpacked)
			must(r.t, err)
			must(r.t, os.WriteFile(r.path(name), content, 0o600))
		}
	}
}

func TestTheConfigModuleAndBypassOfVersion1StillWork(t *testing.T) {
	t.Parallel()
	r := newRig(t, typo)
	r.restore("state-v1.txtar")
	s, c := r.serve()
	if status := s.status(); status.Config.Source != report.FromLastGood || len(status.Drivers[0].Policies) != 4 || status.Drivers[0].Records != 1 {
		t.Errorf("the broker runs with %+v", status)
	}
	if !c.hears("a module of ABI 1") {
		t.Errorf("the module says %q", c.create())
	}
	bypassed := !c.recodes()
	_, err := s.admin.Bypass(t.Context(), false, "", "")
	if must(t, err); !bypassed || !c.recodes() {
		t.Error("the stored bypass, or the policy under it, is lost")
	}
}

func TestTheJournalOfVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t, none)
	r.restore("state-v1.txtar")
	j := journal.Open(r.path("state/journal.db"), func() error { return nil }, slog.New(slog.DiscardHandler))
	j.AwaitOpen(time.Minute)
	at := time.Date(2026, 12, 1, 10, 0, 0, 0, time.UTC)
	want := []journal.Record{{
		Key:     journal.Key{Subject: method.Attach, Volume: "vol", Location: "node"},
		Intent:  journal.Intent{Renewed: at, TargetExisted: true},
		Success: journal.Success{At: at, Arguments: "digest", Instance: "one", Closing: true, HasSecrets: true},
		Pins:    journal.Pins{Readonly: true, AddFlags: []string{"ro"}, RemoveFlags: []string{"rw"}},
		Doubts:  []wire.InstanceID{"one", "two"}, Removing: []wire.InstanceID{"three"}, LeftMount: true, AttachedAs: "alias",
		Details: journal.Details{
			StagingPath: "/stage", AccessMode: policy.AccessMode_MULTI_NODE_READER_ONLY, AccessType: policy.AccessType_FILESYSTEM,
			FsType: "ext4", VolumeContext: journal.ContextOf(map[string]string{"key": "value"}),
		},
	}}
	if diff := cmp.Diff(want, j.Book("test.csi").All(), cmpopts.IgnoreFields(journal.Record{}, "Boot", "Touched")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	must(t, j.Close())
}
