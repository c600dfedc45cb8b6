package conformance_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance"
	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/image"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startDriver(t *testing.T, rig *harness.Rig, spec harness.DriverSpec) (*harness.Driver, *grpc.ClientConn) {
	t.Helper()
	instance, err := rig.StartDriver(t.Context(), spec)
	must(t, err)
	conn, err := caller.Dial(instance.Socket)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return instance, conn
}

func TestInstancesShareABackendThatSurvivesAKill(t *testing.T) {
	rig := suite.DriverRig(t)
	old, oldConn := startDriver(t, rig, harness.DriverSpec{Instance: "old"})
	_, conn := startDriver(t, rig, harness.DriverSpec{Instance: "new"})
	volume, err := caller.NewProvisioner(oldConn).Create(t.Context(), "data", caller.Volume{})
	must(t, err)
	old.Kill()
	attacher, err := caller.NewAttacher(t.Context(), conn)
	must(t, err)
	must(t, attacher.Attach(t.Context(), volume, "node-a"))

	// Programs outside this package read the file, so its spelling is fixed.
	state, err := os.ReadFile(filepath.Join(rig.Backend.Dir(), "state.json"))
	must(t, err)
	if want := `"volumes":{"vol-data":{"capacityBytes":16777216,"attachments":{"node-a":{"readonly":false}}}}`; !strings.Contains(string(state), want) {
		t.Errorf("state.json is %s, want it to hold %s", state, want)
	}
	calls, err := rig.Calls()
	must(t, err)
	if len(calls) != 3 || calls[0].Instance != "old" || calls[2].Instance != "new" || calls.Peak() != 1 {
		t.Errorf("recorded %+v", calls)
	}
}

func TestDriverFinishesItsCallsOnSIGTERM(t *testing.T) {
	rig := suite.DriverRig(t)
	instance, conn := startDriver(t, rig, harness.DriverSpec{})
	must(t, instance.Cue(t.Context(), cue.Cue{Fault: cue.Slow}))
	answer := make(chan error, 1)
	go func() {
		_, err := caller.NewProvisioner(conn).Create(t.Context(), "data", caller.Volume{})
		answer <- err
	}()
	must(t, harness.Wait(t.Context(), "the call", func() (bool, error) {
		calls, err := rig.Calls()
		return len(calls) > 0, err
	}))
	must(t, instance.Signal(syscall.SIGTERM))
	must(t, harness.Wait(t.Context(), "the socket to go", func() (bool, error) {
		_, err := os.Stat(instance.Socket)
		return err != nil, nil
	}))
	// The driver may exit before it has answered this request; the held call shows whether it arrived.
	_ = instance.Cue(t.Context())
	must(t, <-answer)
	must(t, instance.Wait(t.Context()))
}

func TestCuesFromAFileAsPeopleSaveIt(t *testing.T) {
	rig := suite.DriverRig(t)
	must(t, os.WriteFile(rig.Path("cues"), []byte("\ufeff- fault: Fail\r\n  method: probe\r\n  code: NOT_FOUND\r\n  times: 1\r\n"), 0o600))
	_, conn := startDriver(t, rig, harness.DriverSpec{Flags: []string{"--cues", rig.Path("cues")}})
	for _, want := range []codes.Code{codes.NotFound, codes.OK} {
		if _, err := csi.NewIdentityClient(conn).Probe(t.Context(), &csi.ProbeRequest{}); status.Code(err) != want {
			t.Errorf("Probe got %v, want %s", err, want)
		}
	}
}

func TestGroupSnapshotsAndTheirChangedBlocks(t *testing.T) {
	rig := suite.DriverRig(t)
	_, conn := startDriver(t, rig, harness.DriverSpec{})
	volume, err := caller.NewProvisioner(conn).Create(t.Context(), "data", caller.Volume{})
	must(t, err)
	disk, err := os.OpenFile(rig.Backend.Image(volume.ID), os.O_WRONLY, 0)
	must(t, err)
	defer disk.Close()
	writeAndSnapshot := func(name string, blocks ...int64) string {
		for _, block := range blocks {
			_, err := disk.WriteAt([]byte(name), block*image.BlockSize)
			must(t, err)
		}
		reply, err := csi.NewGroupControllerClient(conn).CreateVolumeGroupSnapshot(t.Context(),
			&csi.CreateVolumeGroupSnapshotRequest{Name: name, SourceVolumeIds: []string{volume.ID}})
		must(t, err)
		return reply.GetGroupSnapshot().GetSnapshots()[0].GetSnapshotId()
	}
	base, target := writeAndSnapshot("monday", 1, 3), writeAndSnapshot("tuesday", 3, 7)
	stream, err := csi.NewSnapshotMetadataClient(conn).GetMetadataDelta(t.Context(),
		&csi.GetMetadataDeltaRequest{BaseSnapshotId: base, TargetSnapshotId: target, MaxResults: 1})
	must(t, err)
	var changed []int64
	for reply, err := stream.Recv(); !errors.Is(err, io.EOF); reply, err = stream.Recv() {
		must(t, err)
		changed = append(changed, reply.GetBlockMetadata()[0].GetByteOffset()/image.BlockSize)
	}
	if !slices.Equal(changed, []int64{3, 7}) {
		t.Errorf("blocks %v changed, want 3 and 7", changed)
	}
}

func TestFaultDriverRefusesBadInput(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/file", make([]byte, cue.MaxBytes+1), 0o600))
	for _, test := range []struct{ flag, value, want string }{
		{"--endpoint", "", "are required"},
		{"--endpoint", dir + "/file", "not a socket"},
		{"--control", dir + "/control", "another directory"},
		{"--without", "FLYING", "not a CSI"},
		{"--cue", "{fault: explode}", "unknown fault"},
		{"--cue", "{fault: fail, method: Mount}", "unknown method"},
		{"--cue", "{fault: fail, code: Oops}", "unknown code"},
		{"--cue", "{fault: fail, tims: 1}", "tims"},
		{"--cues", dir + "/file", "over 1 MiB"},
	} {
		err := conformance.FaultDriver(t.Context(), []string{"--endpoint", dir + "/csi", "--backend", dir + "/backend", test.flag, test.value}, io.Discard)
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s %s: got %v, want %q", test.flag, test.value, err, test.want)
		}
	}
}
