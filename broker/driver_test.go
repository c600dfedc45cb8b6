package broker_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// testDriver does what a volume's name says: "hang…" waits for release,
// "fail…" fails, and anything else succeeds.
type testDriver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	name    string
	hanging chan struct{}
	release func()
	free    chan struct{}
	stop    func()
	// fragile makes it crash when asked for its controller's capabilities.
	fragile atomic.Bool
	// busy counts the calls for the volume of that name, which all get ABORTED.
	busy atomic.Int32
}

func startDriver(t *testing.T, name, path string) *testDriver {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", path)
	must(t, err)
	server := grpc.NewServer()
	d := &testDriver{name: name, hanging: make(chan struct{}, 100), free: make(chan struct{}), stop: server.Stop}
	d.release = sync.OnceFunc(func() { close(d.free) })
	csi.RegisterIdentityServer(server, d)
	csi.RegisterControllerServer(server, d)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return d
}

func (d *testDriver) act(ctx context.Context, volume string) error {
	switch {
	case strings.HasPrefix(volume, "fail"):
		return status.Error(codes.Internal, "the disk is on fire")
	case volume == "busy":
		d.busy.Add(1)
		return status.Error(codes.Aborted, "busy")
	case strings.HasPrefix(volume, "hang"):
		d.hanging <- struct{}{}
		select {
		case <-d.free:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (d *testDriver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: d.name, VendorVersion: "1"}, nil
}

func (*testDriver) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	return &csi.GetPluginCapabilitiesResponse{}, nil
}

func (*testDriver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (d *testDriver) ControllerGetCapabilities(ctx context.Context, _ *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	if d.fragile.Load() {
		go d.stop()
		<-ctx.Done()
	}
	return nil, status.Error(codes.Unimplemented, "no capabilities")
}

func (d *testDriver) CreateVolume(ctx context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: r.GetName()}}, d.act(ctx, r.GetName())
}

func (d *testDriver) DeleteVolume(ctx context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, d.act(ctx, r.GetVolumeId())
}

func (d *testDriver) ControllerPublishVolume(ctx context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if password := r.GetSecrets()["password"]; strings.HasPrefix(r.GetVolumeId(), "fail") {
		return nil, status.Errorf(codes.Internal, "the disk is on fire, and %s did not put it out", password)
	}
	return &csi.ControllerPublishVolumeResponse{}, d.act(ctx, r.GetVolumeId())
}
