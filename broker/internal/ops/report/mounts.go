package report

import (
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/watch"
)

func printSickMounts(p *page, sick []watch.Mount, now time.Time) {
	const most = 20
	for _, m := range sick[:min(most, len(sick))] {
		p.line("  %s for %s: volume %s at %s: %s%s",
			strings.ToUpper(m.Condition), span(now.Sub(m.Since)), m.VolumeID, m.Path, m.Cause, prefixed("; eviction: ", m.Eviction))
	}
	if len(sick) > most {
		p.line("  and %d more sick mounts; -o json lists them", len(sick)-most)
	}
}
