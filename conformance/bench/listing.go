package main

import (
	"context"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csiward/csiward/conformance/internal/must"
)

// scaleListing has no direct route: the policy lists only for a driver that cannot.
func (b *bench) scaleListing() {
	side := func(count int) candidate {
		r := b.withAttachments(count)
		return candidate{name: r.name, pid: r.pid, sample: func() time.Duration { return medianOf(1, func() { b.listAll(r, count) }) }}
	}
	timings := b.timeInterleaved(side(b.attachments), side(growth*b.attachments))
	b.heading("One ListVolumes pass, by the attachments in the journal")
	b.timings(timings)
	b.target("CPU, the larger over the smaller", float64(timings[1].cpu)/float64(timings[0].cpu), 15)
}

func (b *bench) withAttachments(count int) *route {
	r := b.startBroker(brokerSpec{name: fmt.Sprintf("%d attachments", count), policies: []string{"attachments"}})
	volumes := make([]volume, count)
	for i := range volumes {
		volumes[i] = &csi.NodePublishVolumeRequest{VolumeId: fmt.Sprint("vol-", i), VolumeCapability: b.mounted[0].GetVolumeCapability()}
	}
	b.send(r, attach, volumes, count)
	return r
}

func attach(ctx context.Context, r *route, v volume) error {
	return call(ctx, csi.NewControllerClient(r.kept).ControllerPublishVolume,
		&csi.ControllerPublishVolumeRequest{VolumeId: v.GetVolumeId(), NodeId: "node", VolumeCapability: v.GetVolumeCapability()})
}

// listAll reads every page, as the attacher does, and fails unless each volume comes once and attached.
func (b *bench) listAll(r *route, count int) {
	ctx, cancel := context.WithTimeout(b.ctx, callTimeout)
	defer cancel()
	seen := make(map[string]bool, count)
	for token := ""; ; {
		page := must.Get(csi.NewControllerClient(r.kept).ListVolumes(ctx, &csi.ListVolumesRequest{StartingToken: token}))
		for _, entry := range page.GetEntries() {
			id := entry.GetVolume().GetVolumeId()
			if seen[id] || len(entry.GetStatus().GetPublishedNodeIds()) != 1 {
				must.Do(fmt.Errorf("%s listed %s twice, or not on its node", r.name, id))
			}
			seen[id] = true
		}
		if token = page.GetNextToken(); token == "" {
			break
		}
	}
	must.Be(len(seen) == count, "%s listed %d volumes", r.name, len(seen))
}
