package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/csiward/csiward/conformance/internal/harness"
)

// restartLargeJournal times a broker's start up to the answer to its first publish.
func (b *bench) restartLargeJournal(ctx context.Context) error {
	defer b.closeFrom(len(b.cleanups))
	rig, err := b.newRig(b.dir, b.csiward, "")
	if err != nil {
		return err
	}
	start := func() (*route, error) {
		broker, err := rig.LaunchBroker(ctx, harness.BrokerSpec{Instances: []string{b.direct.socket}, Policies: []string{"rollback"}})
		if err != nil {
			return nil, err
		}
		r, err := b.connect(ctx, "csiward", broker.Socket, broker.Process)
		if err == nil {
			r.process = broker
		}
		return r, err
	}
	r, err := start()
	if err != nil {
		return err
	}
	records := growth * growth * b.volumes
	volumes, err := b.publishNew(ctx, records, r)
	if err != nil {
		return err
	}
	filled, err := megabytes(r, "VmRSS:")
	if err := cmp.Or(err, r.process.Stop(ctx)); err != nil {
		return err
	}

	began := time.Now()
	if r, err = start(); err != nil {
		return err
	}
	err = publish(ctx, r, volumes[0])
	took := time.Since(began)
	err = cmp.Or(err, runConcurrently(ctx, r, publish, volumes, records/growth))
	peak, peakErr := megabytes(r, "VmHWM:")
	file, statErr := os.Stat(filepath.Join(rig.StateDir(), "journal.db"))
	if err := cmp.Or(err, peakErr, statErr); err != nil {
		return err
	}
	b.heading(fmt.Sprintf("A journal of %d publishes", records))
	b.target("seconds to start", took.Seconds(), 3)
	b.target("peak MB, with a tenth repeated", peak, 200)
	b.target("MB of the broker that made them", filled, 200)
	b.figure("MB on disk", float64(file.Size())/1e6)
	return nil
}
