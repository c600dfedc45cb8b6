package main

import (
	"context"
	"net"
	"strconv"
	"sync/atomic"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
)

// servedKey is where GetPluginInfo tells how many publishes and stats calls the driver has had.
const servedKey = "served"

// idleDriver answers at once and does nothing, on a gRPC server with the defaults that drivers leave.
type idleDriver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	served atomic.Int64
}

func serveIdle(ctx context.Context, socket string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	server, driver := grpc.NewServer(), &idleDriver{}
	csi.RegisterIdentityServer(server, driver)
	csi.RegisterNodeServer(server, driver)
	return server.Serve(listener)
}

func (d *idleDriver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	served := strconv.FormatInt(d.served.Load(), 10)
	return &csi.GetPluginInfoResponse{Name: "idle.csiward.io", VendorVersion: "1", Manifest: map[string]string{servedKey: served}}, nil
}

func (*idleDriver) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	return &csi.GetPluginCapabilitiesResponse{}, nil
}

func (*idleDriver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (*idleDriver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	stats := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_GET_VOLUME_STATS}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{Rpc: stats}}}}, nil
}

func (d *idleDriver) NodePublishVolume(context.Context, *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	d.served.Add(1)
	return &csi.NodePublishVolumeResponse{}, nil
}

func (d *idleDriver) NodeGetVolumeStats(context.Context, *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	d.served.Add(1)
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: 1 << 30, Available: 1 << 30}}}, nil
}
