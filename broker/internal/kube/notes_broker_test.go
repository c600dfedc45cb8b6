package kube_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker"
)

func (d *driver) CreateVolume(ctx context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if !d.creates.Load() {
		return d.UnimplementedControllerServer.CreateVolume(ctx, r)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: "id-" + r.GetName()}}, nil
}

func (*driver) DeleteVolume(context.Context, *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, nil
}

func (s *site) create(name string) codes.Code {
	s.driver.creates.Store(true)
	_, err := s.CreateVolume(s.t.Context(), &csi.CreateVolumeRequest{
		Name: name, Parameters: map[string]string{"csi.storage.k8s.io/pvc/namespace": "blue"}, VolumeCapabilities: []*csi.VolumeCapability{capability()},
	})
	return status.Code(err)
}

func (s *site) delete(name string) {
	_, err := s.DeleteVolume(s.t.Context(), &csi.DeleteVolumeRequest{VolumeId: "id-" + name})
	must(s.t, err)
}

func TestTwoBrokersShareAQuota(t *testing.T) {
	program := filepath.Join(t.TempDir(), "quota")
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "../../../plugins/examples/quota")
	build.Stderr = os.Stderr
	must(t, build.Run())
	const limit, calls = 99, 200
	// Each site sets KUBECONFIG, so all use the API server of the last.
	builtins, first, second := newSite(t), newSite(t), newSite(t)
	both, api := []*site{first, second}, second.api
	for _, s := range both {
		s.serve(fmt.Sprintf("{kubernetes: {notes: %s}, policies: [{name: quota, exec: %q, timeout: 1m, settings: {volumes: %d}}]}", notesName, program, limit))
	}
	got := make([]codes.Code, calls)
	var all sync.WaitGroup
	for i := range calls {
		all.Go(func() { got[i] = both[i%2].create(fmt.Sprint(i)) })
	}
	all.Wait()
	var admitted []string
	for i, code := range got {
		if code == codes.OK {
			admitted = append(admitted, fmt.Sprint(i))
		} else {
			equal(t, code, codes.ResourceExhausted)
		}
	}
	equal(t, len(admitted), limit)

	for i, s := range both {
		operator, other := broker.Admin{StateDir: s.path("state")}, both[1-i]
		other.delete(admitted[i])
		equal(t, s.create(fmt.Sprint("after-delete-", i)), codes.OK)
		equal(t, other.create("more"), codes.ResourceExhausted)

		kept := "id-" + admitted[2+i]
		if text := s.text(operator.Explain(t.Context(), kept)); !strings.Contains(text, "blue = 1, created") || !strings.Contains(text, "until the volume is deleted") {
			t.Errorf("explain shows no lasting note:\n%s", text)
		}
		s.text(operator.Release(t.Context(), kept, ""))
		equal(t, other.create(fmt.Sprint("after-release-", i)), codes.OK)
	}

	api.refuse("", away())
	equal(t, first.create("in-outage"), codes.Unavailable)
	first.awaitStatus("Kubernetes notes: NOT WORKING")
	builtins.serve("{kubernetes: {notes: " + notesName + "}, policies: [{profile: auto}, hold]}")
	equal(t, builtins.create("by-built-ins"), codes.OK)
	builtins.delete(admitted[4])
	api.refuse("", nil)
	first.await("the delete frees a place", func() bool { return first.create("in-outage") == codes.OK })
}
