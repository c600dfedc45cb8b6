package serve

import (
	"context"
	"fmt"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/policytest/replay"
)

// Cases returns the remembered calls of the volumes that Explain finds, as a cases file.
func (b *broker) Cases(_ context.Context, query string) (string, error) {
	var volumes []replay.Volume
	drivers := b.allDrivers()
	for _, d := range drivers {
		var ids []string
		for _, explained := range d.explain(query) {
			ids = append(ids, explained.Volume)
		}
		if len(ids) == 0 {
			ids = []string{query} // the tape also knows an ID that has had no call since its create
		}
		for _, id := range ids {
			v := d.replayVolume(id)
			if len(drivers) > 1 {
				v.Listen = d.listen
			}
			if len(v.Calls) > 0 {
				volumes = append(volumes, v)
			}
		}
	}
	if len(volumes) == 0 {
		return "", fmt.Errorf("no call of %s is remembered, so there are no cases; `csiward explain` says what is known of it", yamldoc.Quote(query))
	}
	return replay.File(volumes)
}

func (d *driver) replayVolume(id string) replay.Volume {
	d.mu.Lock()
	core, seesMounts := d.core, d.setup.SeesMounts
	d.mu.Unlock()
	if core == nil {
		return replay.Volume{}
	}
	v := replay.Volume{ID: id, Driver: core.Instances.Driver(), NodeName: d.broker.NodeName, SeesMounts: seesMounts}
	v.Calls, v.Missing = core.Tape.Calls(id)
	return v
}
