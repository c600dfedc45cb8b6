package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csiward/csiward/conformance/internal/must"
	"github.com/csiward/csiward/internal/slice"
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

func (b *bench) growPods() {
	b.growUnderProfiles("pods on one volume", nodeSize{1, b.crowd}, nodeSize{1, growth * b.crowd})
}

func (b *bench) growVolumes() {
	b.growUnderProfiles("volumes with a pod each", nodeSize{b.crowd, 1}, nodeSize{growth * b.crowd, 1})
}

func (b *bench) growUnderProfiles(what string, small, large nodeSize) {
	for _, profile := range []string{"auto", diskProfile} {
		b.heading(fmt.Sprintf("%d %s against %d, under profile: %s", growth*b.crowd, what, b.crowd, profile))
		must.Do(b.attempt(func() { b.compareNodes(profile, small, large) }, errNoDisks))
	}
}

// compareNodes fills one large node and ten small ones, and then sends all again, as a kubelet does that has restarted.
func (b *bench) compareNodes(profile string, small, large nodeSize) {
	dir := b.scratchMount("nodes")
	var nodes []node
	for i, size := range append(slices.Repeat([]nodeSize{small}, growth), large) {
		nodes = append(nodes, b.startNode(filepath.Join(dir, strconv.Itoa(i)), profile, size))
	}
	for _, step := range []string{"set-up", "repeats"} {
		var smalls, larges time.Duration
		for i, n := range nodes[:growth] {
			tenth := node{nodes[growth].route, nodes[growth].pods[i*b.crowd:][:b.crowd]}
			used := b.startInterleaved(n, tenth)
			smalls, larges = smalls+used[0], larges+used[1]
		}
		b.figure(step+", CPU ms of the smaller", 1000*smalls.Seconds()/growth)
		b.figure(step+", CPU ms of the larger", 1000*larges.Seconds())
		b.target(step+", larger over smaller", growth*float64(larges)/float64(smalls), maxGrowth)
	}
	more, want := mountsOf(nodes[growth].pid)-mountsOf(nodes[0].pid), large.volumes-small.volumes+(growth-1)*b.crowd
	must.Be(more == want, "the larger broker sees %d more mounts than the smaller, not %d", more, want)
}

// startNode starts one pod that is not counted, since a broker's first calls cost more.
func (b *bench) startNode(kubelet, profile string, size nodeSize) node {
	devices, policies := make([]string, 1+size.volumes), []string{"{profile: " + profile + "}"}
	if profile == diskProfile {
		// The watch costs by the second and not by the call, and has a row of its own.
		policies = append(policies, "{use: health, settings: {every: 1h}}")
		b.makeDisks(devices)
	}
	must.Do(mountAt(kubelet))
	r := b.startBroker(brokerSpec{name: fmt.Sprintf("%s %dx%d", profile, size.volumes, size.podsEach), instead: policies, sees: kubelet})
	b.startInterleaved(node{r, stagedPods(kubelet, devices[:1], 1)})
	return node{r, stagedPods(kubelet, devices[1:], size.podsEach)}
}

// startInterleaved starts one pod on each node, then the next, so that other work on the machine weighs on all alike,
// and no two pods share a reading of the mount table. It returns the CPU time of each broker with its probes.
func (b *bench) startInterleaved(nodes ...node) []time.Duration {
	before, pods := slice.Map(nodes, node.familyTime), len(nodes[0].pods)
	b.timeCalls(nodes[0].route, 1, 2*pods*len(nodes), func() (err error) {
		for i := 0; i < pods*len(nodes) && err == nil; i++ {
			n := nodes[i%len(nodes)]
			err = stageAndPublish(b.ctx, n.route, n.pods[i/len(nodes)])
		}
		return err
	})
	used := slice.Map(nodes, node.familyTime)
	for i := range used {
		used[i] -= before[i]
	}
	return used
}

// stagedPods makes a volume for each device, and kubelet's directories for it. One without a device is a tmpfs.
func stagedPods(kubelet string, devices []string, podsEach int) (pods []volume) {
	for _, device := range devices {
		id := newVolumeID()
		stage := filepath.Join(kubelet, "plugins", "kubernetes.io", "csi", "idle.csiward.io", id, "globalmount")
		must.Do(os.MkdirAll(stage, 0o750))
		for range podsEach {
			v := newPod(kubelet, id)
			v.StagingTargetPath, v.PublishContext[deviceKey], v.VolumeContext[actionKey] = stage, device, string(bindsStage)
			v.VolumeCapability.AccessMode.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
			pods = append(pods, v)
		}
	}
	return pods
}

// stageAndPublish sends a stage for every pod, which is the most that kubelet does.
func stageAndPublish(ctx context.Context, r *route, v volume) error {
	stage := &csi.NodeStageVolumeRequest{
		VolumeId: v.GetVolumeId(), StagingTargetPath: v.GetStagingTargetPath(), PublishContext: v.GetPublishContext(), VolumeCapability: v.GetVolumeCapability(),
	}
	if err := callAnew(ctx, r, csi.NodeClient.NodeStageVolume, stage); err != nil {
		return err
	}
	return callAnew(ctx, r, csi.NodeClient.NodePublishVolume, v)
}
