package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// entrant is one of the things that a row compares. Each turn yields one time.
type entrant struct {
	name string
	turn func(context.Context) (time.Duration, error)
}

type timing struct {
	name string
	took time.Duration
}

func (t timing) over(other timing) float64 { return float64(t.took) / float64(other.took) }

// race gives each entrant a turn in every round, so that a change in the machine's load
// meets them all. It returns their medians, without a first round that warms them up.
func (b *bench) race(ctx context.Context, entrants ...entrant) ([]timing, error) {
	turns := make([][]time.Duration, len(entrants))
	for range b.rounds + 1 {
		for _, i := range rand.Perm(len(entrants)) {
			took, err := entrants[i].turn(ctx)
			if err != nil {
				return nil, err
			}
			turns[i] = append(turns[i], took)
		}
	}
	timings := make([]timing, len(entrants))
	for i, e := range entrants {
		timings[i] = timing{e.name, median(turns[i][1:])}
	}
	return timings, nil
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func medianOf(times int, step func() error) (time.Duration, error) {
	took := make([]time.Duration, times)
	for i := range took {
		began := time.Now()
		if err := step(); err != nil {
			return 0, err
		}
		took[i] = time.Since(began)
	}
	return median(took), nil
}

// alone is one caller that goes round the volumes. A turn yields its median step.
func (b *bench) alone(r *route, do work, volumes []volume) entrant {
	next := 0
	return entrant{r.name, func(ctx context.Context) (took time.Duration, err error) {
		err = b.reaching(ctx, r, b.calls, func() error {
			took, err = medianOf(b.calls, func() error {
				next++
				return do(ctx, r, volumes[next%len(volumes)])
			})
			return err
		})
		return took, err
	}}
}

// together is the crowd on one connection. A turn yields its length, divided by its calls.
func (b *bench) together(r *route, do work, volumes []volume) entrant {
	calls := crowd * (b.calls/4 + 1)
	return entrant{r.name, func(ctx context.Context) (took time.Duration, err error) {
		err = b.reaching(ctx, r, calls, func() error {
			took, err = medianOf(1, func() error { return atOnce(ctx, r, do, volumes, calls) })
			return err
		})
		return took / time.Duration(calls), err
	}}
}

// reaching fails unless send brings the driver exactly so many calls.
func (b *bench) reaching(ctx context.Context, r *route, calls int, send func() error) error {
	before, err := b.served(ctx)
	if err != nil {
		return err
	}
	if err := send(); err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	after, err := b.served(ctx)
	if err == nil && after-before != calls {
		err = fmt.Errorf("%s answered %d calls, and the driver got %d", r.name, calls, after-before)
	}
	return err
}

func (b *bench) served(ctx context.Context) (int, error) {
	info, err := csi.NewIdentityClient(b.direct.kept).GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
	if err != nil {
		return 0, fmt.Errorf("asking the driver for its count: %w", err)
	}
	return strconv.Atoi(info.GetManifest()[servedKey])
}
