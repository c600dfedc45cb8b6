package report

import (
	"cmp"
	"fmt"
	"time"
)

// Held is a volume, or a name being created, whose calls a policy refuses.
type Held struct {
	// Name is set in place of VolumeID while the volume is being created.
	VolumeID string    `json:"volumeId,omitempty"`
	Name     string    `json:"name,omitempty"`
	Policy   string    `json:"policy"`
	Cause    string    `json:"cause"`
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until"`
}

// Volume is what csiward release takes.
func (h Held) Volume() string { return cmp.Or(h.VolumeID, h.Name) }

// HeldVolumes counts a volume once, however many policies hold it.
func (d Driver) HeldVolumes() int {
	volumes := map[string]bool{}
	for _, h := range d.Held {
		volumes[h.Volume()] = true
	}
	return len(volumes)
}

func (d Driver) printHeld(p *page, now time.Time) {
	var lines []string
	for _, h := range d.Held {
		lines = append(lines, fmt.Sprintf("HELD: %s, by policy %s, for another %s: %s", h.Volume(), h.Policy, span(h.Until.Sub(now)), h.Cause))
	}
	p.some("  ", lines, 20)
	if len(d.Held) > 0 {
		p.line("  To try a held volume again now, run: csiward release VOLUME")
	}
}
