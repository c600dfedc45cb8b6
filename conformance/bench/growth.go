package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
)

const (
	// maxGrowth is what ten times the work may cost.
	maxGrowth = 12
	// diskProfile runs every policy that a node can have.
	diskProfile = "aws-ebs"
)

// nodeSize is how many volumes a node gets, and how many pods for each.
type nodeSize struct{ volumes, podsEach int }

// node is a broker that sees only the mounts of its own pods.
type node struct {
	*route
	pods []volume
}

func (b *bench) growPods(ctx context.Context) error {
	return b.growUnderProfiles(ctx, "pods on one volume", nodeSize{1, b.crowd}, nodeSize{1, growth * b.crowd})
}

func (b *bench) growVolumes(ctx context.Context) error {
	return b.growUnderProfiles(ctx, "volumes with a pod each", nodeSize{b.crowd, 1}, nodeSize{growth * b.crowd, 1})
}

func (b *bench) growUnderProfiles(ctx context.Context, what string, small, large nodeSize) error {
	for _, profile := range []string{"auto", diskProfile} {
		b.heading(fmt.Sprintf("%d %s against %d, under profile: %s", growth*b.crowd, what, b.crowd, profile))
		if err := b.compareNodes(ctx, profile, small, large); errors.Is(err, errNoDisks) {
			b.unmeasured("csiward", err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

// compareNodes fills one large node and ten small ones, and then sends all again, as a kubelet does that has restarted.
func (b *bench) compareNodes(ctx context.Context, profile string, small, large nodeSize) error {
	defer b.closeFrom(len(b.cleanups))
	dir := filepath.Join(b.dir, "nodes")
	if err := mountAt(dir); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }) // or it ends with the namespace
	var nodes []node
	for i, size := range append(slices.Repeat([]nodeSize{small}, growth), large) {
		n, err := b.startNode(ctx, filepath.Join(dir, strconv.Itoa(i)), profile, size)
		if err != nil {
			return err
		}
		nodes = append(nodes, n)
	}
	for _, step := range []string{"set-up", "repeats"} {
		var smalls, larges time.Duration
		for i, n := range nodes[:growth] {
			tenth := node{nodes[growth].route, nodes[growth].pods[i*b.crowd:][:b.crowd]}
			used, err := b.startInterleaved(ctx, n, tenth)
			if err != nil {
				return err
			}
			smalls, larges = smalls+used[0], larges+used[1]
		}
		b.figure(step+", CPU ms of the smaller", 1000*smalls.Seconds()/growth)
		b.figure(step+", CPU ms of the larger", 1000*larges.Seconds())
		b.target(step+", larger over smaller", growth*float64(larges)/float64(smalls), maxGrowth)
	}
	few, fewErr := mountsOf(nodes[0].pid)
	many, manyErr := mountsOf(nodes[growth].pid)
	if want := large.volumes - small.volumes + (growth-1)*b.crowd; fewErr == nil && manyErr == nil && many-few != want {
		return fmt.Errorf("the larger broker sees %d more mounts than the smaller, not %d", many-few, want)
	}
	return cmp.Or(fewErr, manyErr)
}

// startNode starts one pod that is not counted, since a broker's first calls cost more.
func (b *bench) startNode(ctx context.Context, kubelet, profile string, size nodeSize) (n node, err error) {
	devices, policies := make([]string, 1+size.volumes), []string{"{profile: " + profile + "}"}
	if profile == diskProfile {
		// The watch costs by the second and not by the call, and has a row of its own.
		policies, err = append(policies, "{use: health, settings: {every: 1h}}"), b.makeDisks(ctx, devices)
	}
	if err := cmp.Or(err, mountAt(kubelet)); err != nil {
		return n, err
	}
	name := fmt.Sprintf("%s %dx%d", profile, size.volumes, size.podsEach)
	if n.route, err = b.startBroker(ctx, brokerSpec{name: name, instead: policies, sees: kubelet}); err != nil {
		return n, err
	}
	if n.pods, err = stagedPods(kubelet, devices[:1], 1); err == nil {
		_, err = b.startInterleaved(ctx, n)
	}
	if err == nil {
		n.pods, err = stagedPods(kubelet, devices[1:], size.podsEach)
	}
	return n, err
}

// startInterleaved starts one pod on each node, then the next, so that other work on the machine weighs on all alike,
// and no two pods share a reading of the mount table. It returns the CPU time of each broker with its probes.
func (b *bench) startInterleaved(ctx context.Context, nodes ...node) ([]time.Duration, error) {
	used := make([]time.Duration, len(nodes))
	// The first count leaves what was used before, and the second takes that off.
	count := func() error {
		for i, n := range nodes {
			now, err := familyTime(n.pid)
			if err != nil {
				return err
			}
			used[i] = now - used[i]
		}
		return nil
	}
	pods := len(nodes[0].pods)
	return used, cmp.Or(count(), b.expectDriverCalls(ctx, nodes[0].route, 2*pods*len(nodes), func() (err error) {
		for i := 0; i < pods*len(nodes) && err == nil; i++ {
			n := nodes[i%len(nodes)]
			err = stageAndPublish(ctx, n.route, n.pods[i/len(nodes)])
		}
		return err
	}), count())
}

// stagedPods makes a volume for each device, and kubelet's directories for it. One without a device is a tmpfs.
func stagedPods(kubelet string, devices []string, podsEach int) (pods []volume, _ error) {
	for _, device := range devices {
		id := newVolumeID()
		stage := filepath.Join(kubelet, "plugins", "kubernetes.io", "csi", "idle.csiward.io", id, "globalmount")
		for range podsEach {
			v, err := newPod(kubelet, id)
			if err := cmp.Or(err, os.MkdirAll(stage, 0o750)); err != nil {
				return nil, err
			}
			v.StagingTargetPath, v.PublishContext[deviceKey], v.VolumeContext[actionKey] = stage, device, string(bindsStage)
			v.VolumeCapability.AccessMode.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
			pods = append(pods, v)
		}
	}
	return pods, nil
}

// stageAndPublish sends a stage for every pod, which is the most that kubelet does.
func stageAndPublish(ctx context.Context, r *route, v volume) error {
	stage := &csi.NodeStageVolumeRequest{
		VolumeId: v.GetVolumeId(), StagingTargetPath: v.GetStagingTargetPath(), PublishContext: v.GetPublishContext(), VolumeCapability: v.GetVolumeCapability(),
	}
	if err := onNewConnection(r, func(node csi.NodeClient) error { return call(ctx, node.NodeStageVolume, stage) }); err != nil {
		return err
	}
	return onNewConnection(r, func(node csi.NodeClient) error { return call(ctx, node.NodePublishVolume, v) })
}
