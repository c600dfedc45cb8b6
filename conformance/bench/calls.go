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

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/must"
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

func newPod(kubeletDir, id string) volume {
	pod := rand.Text()
	target := targetPath(kubeletDir, pod, id)
	must.Do(os.MkdirAll(filepath.Dir(target), 0o750))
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
	}
}

func targetPath(kubeletDir, pod, volumeID string) string {
	return filepath.Join(kubeletDir, "pods", pod, "volumes", "kubernetes.io~csi", volumeID, "mount")
}

func (b *bench) newVolumes(count int) []volume {
	volumes := make([]volume, count)
	for i := range volumes {
		volumes[i] = newPod(b.dir, newVolumeID())
	}
	return volumes
}

// newVolumesThat makes volumes for which the driver does more than answer.
func (b *bench) newVolumesThat(does action, count int) []volume {
	volumes := b.newVolumes(count)
	for _, v := range volumes {
		v.VolumeContext[actionKey] = string(does)
	}
	return volumes
}

// publishNew makes volumes, and gives each its first publish.
func (b *bench) publishNew(r *route, count int) []volume {
	volumes := b.newVolumes(count)
	b.send(r, publish, volumes, count)
	return volumes
}

// send has the concurrent callers make so many calls, each of which must reach the driver. It returns the time that they took.
func (b *bench) send(r *route, do work, volumes []volume, calls int) time.Duration {
	return b.timeCalls(r, 1, calls, func() error { return runConcurrently(b.ctx, r, do, volumes, calls) })
}

func dial(socket string) (*grpc.ClientConn, error) {
	return caller.Dial(socket, grpc.WithAuthority("localhost"))
}

func call[Request, Reply any](ctx context.Context, method func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := method(ctx, request)
	return err
}

// callAnew makes a call on a connection of its own, as kubelet does.
func callAnew[Request, Reply any](ctx context.Context, r *route, method func(csi.NodeClient, context.Context, Request, ...grpc.CallOption) (Reply, error), request Request) error {
	conn, err := dial(r.socket)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = method(csi.NewNodeClient(conn), ctx, request)
	return errors.Join(err, conn.Close())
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
		if err := callAnew(ctx, r, csi.NodeClient.NodeGetCapabilities, &csi.NodeGetCapabilitiesRequest{}); err != nil {
			return err
		}
	}
	return callAnew(ctx, r, csi.NodeClient.NodePublishVolume, v)
}

// startAtOnce publishes all the volumes together.
func startAtOnce(ctx context.Context, r *route, volumes []volume) (failures []error) {
	failures = make([]error, len(volumes))
	var pods sync.WaitGroup
	for i, v := range volumes {
		pods.Go(func() { failures[i] = callAnew(ctx, r, csi.NodeClient.NodePublishVolume, v) })
	}
	pods.Wait()
	return slices.DeleteFunc(failures, func(err error) bool { return err == nil })
}

func unpublish(ctx context.Context, r *route, v volume) error {
	return call(ctx, r.node.NodeUnpublishVolume, &csi.NodeUnpublishVolumeRequest{VolumeId: v.GetVolumeId(), TargetPath: v.GetTargetPath()})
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
