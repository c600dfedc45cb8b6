package serve

import (
	"context"
	"fmt"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/transport/instance"
)

// A typo in a driver's name shows only once the driver answers, and would keep
// its front closed for good. So a file that renames a driver is unconfirmed until
// then: it is not saved as the last good config, and the broker falls back if the
// driver is refused under that name.

// renames reports whether c gives a driver another name than it last answered with.
func (b *broker) renames(c config.Driver) bool {
	names := b.books.Names(c.Listen)
	return c.Name != "" && len(names) > 0 && !slices.Contains(names, c.Name)
}

func (b *broker) hasUnconfirmedName(c configuration) bool {
	return c.Kind == report.FromFile && slices.ContainsFunc(c.Config.Drivers, b.renames)
}

// confirmNames saves or rejects an unconfirmed file, once its drivers have answered.
func (b *broker) confirmNames(ctx context.Context) {
	running, _ := b.snapshot()
	if !b.reloadState.unsaved {
		return
	}
	if !b.hasUnconfirmedName(running) {
		b.persist(running)
		return
	}
	for _, d := range b.configured() {
		instances := d.instances.List()
		at := slices.IndexFunc(instances, func(in instance.Status) bool { return in.State == instance.Refused })
		if at < 0 || d.knownName() != "" || !b.renames(d.config()) {
			continue
		}
		rejected := config.Problems{{File: running.File, Message: fmt.Sprintf("%s: %s", instances[at].Address, instances[at].Reason)}}
		if s, err := b.Inputs.Fallback(b.dir, running.Source, rejected); err == nil {
			b.logProblems("THE CONFIG FILE IS BAD; falling back on "+string(s.Kind), rejected)
			b.apply(b.load(ctx, s), rejected)
		}
		return
	}
}
