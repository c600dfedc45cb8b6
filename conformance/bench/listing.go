package main

import (
	"context"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// scaleListing has no direct route: the policy lists only for a driver that cannot.
func (b *bench) scaleListing(ctx context.Context) error {
	var sides []candidate
	for _, count := range []int{b.attachments, growth * b.attachments} {
		r, err := b.withAttachments(ctx, count)
		if err != nil {
			return err
		}
		sides = append(sides, candidate{name: r.name, pid: r.pid, sample: func(ctx context.Context) (time.Duration, error) {
			return medianOf(1, func() error { return listAll(ctx, r, count) })
		}})
	}
	timings, err := b.timeInterleaved(ctx, sides...)
	if err != nil {
		return err
	}
	b.heading("One ListVolumes pass, by the attachments in the journal")
	b.timings(timings)
	b.target("CPU, the larger over the smaller", float64(timings[1].cpu)/float64(timings[0].cpu), 15)
	return nil
}

func (b *bench) withAttachments(ctx context.Context, count int) (*route, error) {
	r, err := b.startBroker(ctx, brokerSpec{name: fmt.Sprintf("%d attachments", count), policies: []string{"attachments"}})
	if err != nil {
		return nil, err
	}
	volumes := make([]volume, count)
	for i := range volumes {
		volumes[i] = &csi.NodePublishVolumeRequest{VolumeId: fmt.Sprint("vol-", i), VolumeCapability: b.mounted[0].GetVolumeCapability()}
	}
	return r, b.expectDriverCalls(ctx, r, count, func() error { return runConcurrently(ctx, r, attach, volumes, count) })
}

func attach(ctx context.Context, r *route, v volume) error {
	return call(ctx, csi.NewControllerClient(r.kept).ControllerPublishVolume,
		&csi.ControllerPublishVolumeRequest{VolumeId: v.GetVolumeId(), NodeId: "node", VolumeCapability: v.GetVolumeCapability()})
}

// listAll reads every page, as the attacher does, and fails unless each volume comes once and attached.
func listAll(ctx context.Context, r *route, count int) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	seen := make(map[string]bool, count)
	for token := ""; ; {
		page, err := csi.NewControllerClient(r.kept).ListVolumes(ctx, &csi.ListVolumesRequest{StartingToken: token})
		if err != nil {
			return err
		}
		for _, entry := range page.GetEntries() {
			id := entry.GetVolume().GetVolumeId()
			if seen[id] || len(entry.GetStatus().GetPublishedNodeIds()) != 1 {
				return fmt.Errorf("%s listed %s twice, or not on its node", r.name, id)
			}
			seen[id] = true
		}
		if token = page.GetNextToken(); token == "" {
			break
		}
	}
	if len(seen) != count {
		return fmt.Errorf("%s listed %d volumes", r.name, len(seen))
	}
	return nil
}
