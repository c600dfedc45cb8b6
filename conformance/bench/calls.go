package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	// concurrentCallers is how many callers the parallel measurements use.
	concurrentCallers = 64
	// callTimeout is kubelet's.
	callTimeout = 2 * time.Minute
)

// volume is a publish of the size that kubelet sends.
type volume = *csi.NodePublishVolumeRequest

// work is one timed step. It must bring the driver exactly one publish, attach or stats call.
type work func(context.Context, *route, volume) error

func newVolumeID() string { return "pvc-" + rand.Text() }

func newPod(kubeletDir, id string) (volume, error) {
	pod := rand.Text()
	target := targetPath(kubeletDir, pod, id)
	return &csi.NodePublishVolumeRequest{
		VolumeId: id, TargetPath: target, PublishContext: map[string]string{deviceKey: "/dev/xvdba"},
		VolumeCapability: &csi.VolumeCapability{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: "ext4", MountFlags: []string{"noatime"}}},
		},
		VolumeContext: map[string]string{
			"csi.storage.k8s.io/pod.name": "web-0", "csi.storage.k8s.io/pod.namespace": "team-a", "csi.storage.k8s.io/pod.uid": pod,
			"csi.storage.k8s.io/serviceAccount.name": "default", "csi.storage.k8s.io/ephemeral": "false",
		},
	}, os.MkdirAll(filepath.Dir(target), 0o750)
}

func targetPath(kubeletDir, pod, volumeID string) string {
	return filepath.Join(kubeletDir, "pods", pod, "volumes", "kubernetes.io~csi", volumeID, "mount")
}

func (b *bench) newVolumes(count int) (volumes []volume, err error) {
	volumes = make([]volume, count)
	for i := 0; i < count && err == nil; i++ {
		volumes[i], err = newPod(b.dir, newVolumeID())
	}
	return volumes, err
}

// newVolumesThat makes volumes for which the driver does more than answer.
func (b *bench) newVolumesThat(does action, count int) ([]volume, error) {
	volumes, err := b.newVolumes(count)
	if err != nil {
		return nil, err
	}
	for _, v := range volumes {
		v.VolumeContext[actionKey] = string(does)
	}
	return volumes, nil
}

// publishNew makes volumes, and gives each its first publish on each route.
func (b *bench) publishNew(ctx context.Context, count int, routes ...*route) ([]volume, error) {
	volumes, err := b.newVolumes(count)
	if err != nil {
		return nil, err
	}
	return volumes, b.publishOn(ctx, volumes, routes...)
}

func (b *bench) publishOn(ctx context.Context, volumes []volume, routes ...*route) error {
	for _, r := range routes {
		if err := b.expectDriverCalls(ctx, r, len(volumes), func() error { return runConcurrently(ctx, r, publish, volumes, len(volumes)) }); err != nil {
			return err
		}
	}
	return nil
}

func dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+socket, grpc.WithAuthority("localhost"), grpc.WithTransportCredentials(insecure.NewCredentials()))
}

func call[Request, Reply any](ctx context.Context, method func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := method(ctx, request)
	return err
}

func publish(ctx context.Context, r *route, v volume) error {
	return call(ctx, r.node.NodePublishVolume, v)
}

func stats(ctx context.Context, r *route, v volume) error {
	return call(ctx, r.node.NodeGetVolumeStats, &csi.NodeGetVolumeStatsRequest{VolumeId: v.GetVolumeId(), VolumePath: v.GetTargetPath()})
}

// republish is what kubelet sends for a volume that is already mounted.
func republish(ctx context.Context, r *route, v volume) error {
	for range 3 {
		if err := onNewConnection(r, func(node csi.NodeClient) error {
			return call(ctx, node.NodeGetCapabilities, &csi.NodeGetCapabilitiesRequest{})
		}); err != nil {
			return err
		}
	}
	return onNewConnection(r, func(node csi.NodeClient) error { return call(ctx, node.NodePublishVolume, v) })
}

// startAtOnce publishes all the volumes together, each on a new connection as kubelet does.
func startAtOnce(ctx context.Context, r *route, volumes []volume) (failures []error) {
	failures = make([]error, len(volumes))
	var pods sync.WaitGroup
	for i, v := range volumes {
		pods.Go(func() {
			failures[i] = onNewConnection(r, func(node csi.NodeClient) error { return call(ctx, node.NodePublishVolume, v) })
		})
	}
	pods.Wait()
	return slices.DeleteFunc(failures, func(err error) bool { return err == nil })
}

func unpublish(ctx context.Context, r *route, v volume) error {
	return call(ctx, r.node.NodeUnpublishVolume, &csi.NodeUnpublishVolumeRequest{VolumeId: v.GetVolumeId(), TargetPath: v.GetTargetPath()})
}

func onNewConnection(r *route, use func(csi.NodeClient) error) error {
	conn, err := dial(r.socket)
	if err != nil {
		return err
	}
	return errors.Join(use(csi.NewNodeClient(conn)), conn.Close())
}

// runConcurrently shares the given number of calls among the concurrent callers, cycling through the volumes.
func runConcurrently(ctx context.Context, r *route, do work, volumes []volume, times int) error {
	var callers sync.WaitGroup
	failures := make([]error, concurrentCallers)
	for caller := range concurrentCallers {
		callers.Go(func() {
			for i := caller; i < times && failures[caller] == nil; i += concurrentCallers {
				failures[caller] = do(ctx, r, volumes[i%len(volumes)])
			}
		})
	}
	callers.Wait()
	return cmp.Or(failures...)
}
