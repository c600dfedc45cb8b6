//go:build long

package proof

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

func (n *node) createIn(namespace, name string) (id string, code codes.Code) {
	reply, err := csi.NewControllerClient(n.conn).CreateVolume(n.ctx, &csi.CreateVolumeRequest{
		Name: name, Parameters: map[string]string{"csi.storage.k8s.io/pvc/namespace": namespace},
		VolumeCapabilities: []*csi.VolumeCapability{caller.Volume{}.Capability()},
	}, grpc.WaitForReady(true))
	return reply.GetVolume().GetVolumeId(), status.Code(err)
}

func TestTheQuotaExampleAdmitsExactlyItsLimit(t *testing.T) {
	t.Parallel()
	const limit, calls = 5, 3000
	n := newNode(t)
	module := build(t, "../..", "./plugins/examples/quota", []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared", "-trimpath")
	spec := harness.BrokerSpec{Metrics: true, Policies: []string{fmt.Sprintf("{name: quota, wasm: %q, timeout: 1m, settings: {volumes: %d}}", module, limit)}}
	n.startDriver(harness.DriverSpec{})
	n.startBroker(spec)
	n.connect()
	expect := func(namespace, name string, want codes.Code) {
		t.Helper()
		if _, code := n.createIn(namespace, name); code != want {
			t.Fatalf("creating %s in %s gives %s, want %s", name, namespace, code, want)
		}
	}

	ids, got := make([]string, calls), make([]codes.Code, calls)
	var all sync.WaitGroup
	for i := range calls {
		all.Go(func() { ids[i], got[i] = n.createIn("blue", fmt.Sprint("claim-", i)) })
	}
	all.Wait()
	var admitted []int
	for i, code := range got {
		if code == codes.OK {
			admitted = append(admitted, i)
		} else if code != codes.ResourceExhausted {
			t.Fatalf("create %d gives %s", i, code)
		}
	}
	if reached := len(n.received().To(create)); len(admitted) != limit || reached != limit {
		t.Fatalf("%d creates succeeded and %d reached the driver, want %d", len(admitted), reached, limit)
	}
	if !hasLine(n.metrics(), "csiward_policy_events_total{", `counter="refused"`, `policy="quota"`, fmt.Sprint("} ", calls-limit)) {
		t.Errorf("the metrics do not count %d refusals", calls-limit)
	}

	n.broker.Kill()
	n.startBroker(spec)
	n.connect()
	expect("blue", "one-more", codes.ResourceExhausted)
	expect("blue", fmt.Sprint("claim-", admitted[0]), codes.OK)
	expect("green", "elsewhere", codes.OK)

	_, err := csi.NewControllerClient(n.conn).DeleteVolume(n.ctx, &csi.DeleteVolumeRequest{VolumeId: ids[admitted[0]]})
	n.must(err)
	n.cue(cue.Cue{Fault: cue.Fail, Method: create, Times: 1})
	expect("blue", "failing", codes.Internal)
	expect("blue", "one-more", codes.OK)
	expect("blue", "two-more", codes.ResourceExhausted)

	kept := ids[admitted[1]]
	if text := n.command("explain", kept); !strings.Contains(text, "quota: blue = 1, created") {
		t.Errorf("explain shows no note:\n%s", text)
	}
	if _, err := n.broker.Command(n.ctx, "release", kept, "--policy", "qouta"); err == nil {
		t.Error("release takes a policy that does not exist")
	}
	if text := n.command("release", kept, "--policy", "quota"); !strings.Contains(text, "Cleared 1 note") {
		t.Errorf("release says:\n%s", text)
	}
	expect("blue", "two-more", codes.OK)
	expect("blue", "three-more", codes.ResourceExhausted)

	// A replay carries the other volumes' share along, so the same config decides the same.
	for _, name := range []string{"two-more", "three-more", ids[admitted[0]]} {
		if text, passed := n.replay(n.broker.ConfigFile, n.command("explain", name, "-o", "cases")); !passed {
			t.Errorf("the calls of %s do not replay:\n%s", name, text)
		}
	}

	// A quota that has lost its count admits nothing, after any restart, until the operator accepts the loss.
	n.must(n.broker.Stop(n.ctx))
	journal := filepath.Join(n.broker.StateDir, "journal.db")
	n.must(os.WriteFile(journal, []byte("no journal"), 0o600))
	n.broker = nil
	for range 2 {
		n.serve(spec)
		n.expectCreate(codes.Unavailable, "go on without it by deleting "+journal+".damaged")
	}
	n.must(os.Remove(journal + ".damaged"))
	n.wait("creates to go on", func() bool {
		_, code := n.createIn("blue", "three-more")
		return code == codes.OK
	})
}
