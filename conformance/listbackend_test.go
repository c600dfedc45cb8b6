//go:build long

package conformance_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/plugins"
)

func TestTheListBackendExampleRepairsALostAttachment(t *testing.T) {
	ctx, rig := t.Context(), suite.Rig(t)
	program := rig.Path("list-backend")
	must(t, plugins.Build(ctx, "../plugins/examples/list-backend", plugins.BuildOptions{Output: program, Exec: true}))
	driver, direct := startDriver(t, rig, harness.DriverSpec{Flags: []string{"--without", "LIST_VOLUMES,LIST_VOLUMES_PUBLISHED_NODES,GET_VOLUME"}})
	if _, err := csi.NewControllerClient(direct).ListVolumes(ctx, &csi.ListVolumesRequest{}); status.Code(err) != codes.Unimplemented {
		t.Fatalf("the driver itself answers a list with %v", err)
	}
	broker, err := rig.StartBroker(ctx, harness.BrokerSpec{
		Instances: []string{driver.Socket},
		Policies:  []string{fmt.Sprintf("{exec: %q, timeout: 1m, settings: {backend: %q}}", program, rig.Backend.Dir())},
	})
	must(t, err)
	conn, err := caller.Dial(broker.Socket)
	must(t, err)
	defer conn.Close()
	attacher, err := caller.NewAttacher(ctx, conn)
	must(t, err)
	for _, claim := range []string{"a", "b", "c"} {
		volume, err := caller.NewProvisioner(conn).Create(ctx, claim, caller.Volume{})
		must(t, err)
		must(t, attacher.Attach(ctx, volume, "node-a"))
	}
	wantListed := func(want ...string) {
		t.Helper()
		var got []string
		for request := (&csi.ListVolumesRequest{MaxEntries: 2}); len(got) == 0 || request.StartingToken != ""; {
			page, err := csi.NewControllerClient(conn).ListVolumes(ctx, request)
			if must(t, err); len(page.GetEntries()) == 0 || len(page.GetEntries()) > 2 {
				t.Fatalf("got the page %v", page)
			}
			for _, entry := range page.GetEntries() {
				got = append(got, fmt.Sprint(entry.GetVolume().GetVolumeId(), entry.GetStatus().GetPublishedNodeIds()))
			}
			request.StartingToken = page.GetNextToken()
		}
		if !slices.Equal(got, want) {
			t.Fatalf("listed %q, want %q", got, want)
		}
	}
	wantAttaches := func(want int) {
		t.Helper()
		calls, err := rig.Calls()
		must(t, err)
		got := 0
		for _, c := range calls {
			if c.Method == "ControllerPublishVolume" {
				got++
			}
		}
		if got != want {
			t.Fatalf("the driver has had %d attaches, want %d", got, want)
		}
	}

	must(t, rig.Backend.Update(func(state *backend.State) error {
		clear(state.Volumes["vol-b"].Attachments)
		return nil
	}))
	wantListed("vol-a[node-a]", "vol-b[]", "vol-c[node-a]")
	must(t, attacher.Reconcile(ctx))
	wantListed("vol-a[node-a]", "vol-b[node-a]", "vol-c[node-a]")
	wantAttaches(4)

	// Half a list would have the attacher repeat the attaches of the other half.
	file := filepath.Join(rig.Backend.Dir(), "state.json")
	whole, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, whole[:len(whole)/2], 0o600))
	if err := attacher.Reconcile(ctx); status.Code(err) != codes.Unavailable {
		t.Fatalf("with a damaged backend the list gave %v", err)
	}
	must(t, os.WriteFile(file, whole, 0o600))
	must(t, attacher.Reconcile(ctx))
	wantAttaches(4)
}
