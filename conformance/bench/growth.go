package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
)

const (
	// maxGrowth is what ten times the work may cost.
	maxGrowth = 12
	// growthRounds is how often the two sizes take turns, each time with a new broker.
	growthRounds = 3
	// diskProfile runs every policy that a node can have.
	diskProfile = "aws-ebs"
)

// node is how many volumes a node gets, and how many pods for each.
type node struct{ volumes, podsEach int }

// cost is the CPU time of a broker and its probes.
type cost struct{ setUp, repeats time.Duration }

func (b *bench) growPods(ctx context.Context) error {
	return b.compareNodes(ctx, "pods on one volume", node{1, b.crowd}, node{1, growth * b.crowd})
}

func (b *bench) growVolumes(ctx context.Context) error {
	return b.compareNodes(ctx, "volumes with a pod each", node{b.crowd, 1}, node{growth * b.crowd, 1})
}

func (b *bench) compareNodes(ctx context.Context, what string, small, large node) error {
	for _, profile := range []string{"auto", diskProfile} {
		b.heading(fmt.Sprintf("%d %s against %d, under profile: %s", growth*b.crowd, what, b.crowd, profile))
		var costs [2]cost
		var err error
		for i := 0; i < 2*min(b.rounds, growthRounds) && err == nil; i++ {
			err = b.fillNode(ctx, profile, []node{small, large}[i%2], &costs[i%2])
		}
		if errors.Is(err, errNoDisks) {
			b.unmeasured("csiward", err.Error())
			continue
		} else if err != nil {
			return err
		}
		b.growthOf("set-up", costs[0].setUp, costs[1].setUp)
		b.growthOf("repeats", costs[0].repeats, costs[1].repeats)
	}
	return nil
}

func (b *bench) growthOf(what string, small, large time.Duration) {
	rounds := float64(min(b.rounds, growthRounds))
	b.figure(what+", CPU ms of the smaller", 1000*small.Seconds()/rounds)
	b.figure(what+", CPU ms of the larger", 1000*large.Seconds()/rounds)
	b.target(what+", larger over smaller", float64(large)/float64(small), maxGrowth)
}

// fillNode starts the pods one after another, so that no two share a reading of the mount table.
// Then it sends all again, as a kubelet does that has restarted. It adds the cost to total.
func (b *bench) fillNode(ctx context.Context, profile string, n node, total *cost) error {
	defer b.closeFrom(len(b.cleanups))
	// One more volume goes first, so that the cost of a broker's start counts on neither side.
	devices := make([]string, n.volumes+1)
	if profile == diskProfile {
		if err := b.makeDisks(ctx, devices); err != nil {
			return err
		}
	}
	kubelet := filepath.Join(b.dir, "kubelet")
	if err := mountAt(kubelet); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, func() { _ = unix.Unmount(kubelet, unix.MNT_DETACH) }) // or it ends with the namespace
	r, err := b.startBroker(ctx, brokerSpec{name: fmt.Sprintf("%s %dx%d", profile, n.volumes, n.podsEach), profile: profile})
	if err != nil {
		return err
	}
	first, firstErr := stagedPods(kubelet, devices[:1], 1)
	pods, podsErr := stagedPods(kubelet, devices[1:], n.podsEach)
	if err := cmp.Or(firstErr, podsErr); err != nil {
		return err
	}
	var warmUp time.Duration
	for _, step := range []struct {
		pods []volume
		cost *time.Duration
	}{{first, &warmUp}, {pods, &total.setUp}, {pods, &total.repeats}} {
		before, beforeErr := familyTime(r.pid)
		err := b.expectDriverCalls(ctx, r, 2*len(step.pods), func() error { return startInTurn(ctx, r, step.pods) })
		after, afterErr := familyTime(r.pid)
		if err := cmp.Or(err, beforeErr, afterErr); err != nil {
			return err
		}
		*step.cost += after - before
	}
	if seen, err := mountsOf(r.pid); err != nil || seen < n.volumes+len(pods) {
		return cmp.Or(err, fmt.Errorf("the broker sees only %d mounts", seen))
	}
	return nil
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

// startInTurn sends a stage for every pod, which is the most that kubelet does.
func startInTurn(ctx context.Context, r *route, pods []volume) error {
	for _, v := range pods {
		if err := onNewConnection(r, func(node csi.NodeClient) error {
			return call(ctx, node.NodeStageVolume, &csi.NodeStageVolumeRequest{
				VolumeId: v.GetVolumeId(), StagingTargetPath: v.GetStagingTargetPath(), PublishContext: v.GetPublishContext(), VolumeCapability: v.GetVolumeCapability(),
			})
		}); err != nil {
			return err
		}
		if err := onNewConnection(r, func(node csi.NodeClient) error { return call(ctx, node.NodePublishVolume, v) }); err != nil {
			return err
		}
	}
	return nil
}
