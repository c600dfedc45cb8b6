package report

import (
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/transport/instance"
)

// shownFailing is how many failing calls status prints.
const shownFailing = 10

// Blindness says why the broker cannot see what is mounted at a path, although seesMounts is set.
type Blindness struct {
	Path string `json:"path"`
	Why  string `json:"why"`
	Fix  string `json:"fix"`
}

// Unresponsive returns the instances that accept connections and answer nothing.
func (d Driver) Unresponsive() []instance.Status {
	return slices.DeleteFunc(slices.Clone(d.Instances), func(i instance.Status) bool { return i.UnresponsiveSince.IsZero() })
}

// FailingVolumes counts a volume once, however many of its calls fail.
func (d Driver) FailingVolumes() int {
	volumes := map[string]bool{}
	for _, f := range d.Failing {
		volumes[f.Volume] = true
	}
	return len(volumes)
}

// printTrouble prints nothing for a driver that is well.
func (d Driver) printTrouble(p *page, now time.Time) {
	for _, i := range d.Unresponsive() {
		p.line("  NOT ANSWERING: %s accepts connections, and has answered nothing for %s. Restart the driver.", i.Address, span(now.Sub(i.UnresponsiveSince)))
	}
	if d.FrontUnused {
		p.line("  NO CALL HAS COME since the driver and the broker started. Its callers may be dialling the driver itself.")
	}
	if d.MountsPastBroker > 0 {
		p.line("  PAST THE BROKER: %s made with no call through this front. kubelet may be dialling the driver itself.", count(d.MountsPastBroker, "mount"))
	}
	if b := d.Blind; b != nil {
		p.line("  CANNOT SEE MOUNTS at %s: %s. %s", b.Path, b.Why, b.Fix)
	}
	if len(d.Failing) > 0 {
		p.line("  FAILING: %s; csiward doctor says what to do", count(d.FailingVolumes(), "volume"))
		p.some("    ", failingLines(d.Failing, now), shownFailing)
	}
}

func failingLines(failing []history.Failing, now time.Time) []string {
	rows := make([][]string, len(failing))
	for i, f := range failing {
		rows[i] = []string{f.Volume, f.Method, count(f.Count, "time") + ", last " + Ago(now, f.Last), outcome(f.Code, f.Message)}
	}
	return align(rows)
}

// stateOf does not call an instance serving that answers nothing.
func stateOf(i instance.Status) (state string, since time.Time) {
	if i.UnresponsiveSince.IsZero() {
		return i.State, i.Since
	}
	return "unresponsive", i.UnresponsiveSince
}

// Stages are the calls that may be holding a pod up, although they name none. kubelet
// stages a volume before it publishes it, and only the publish says which pod it is for.
type Stages struct {
	Running []Running         `json:"running,omitempty"`
	Failing []history.Failing `json:"failing,omitempty"`
}

func (s Stages) empty() bool { return len(s.Running)+len(s.Failing) == 0 }

func (s Stages) print(p *page, now time.Time) {
	if s.empty() {
		return
	}
	p.gap()
	p.line("A stage names no pod, so a pod may be waiting for one of these. Explain its volume ID for more.")
	var lines []string
	for _, r := range s.Running {
		lines = append(lines, r.Volume+"  "+r.Method+"  running for "+seconds(r.AgeSeconds)+", "+string(r.State))
	}
	p.some("  ", lines, shownOfAKind)
	if len(s.Failing) > 0 {
		p.some("  ", failingLines(s.Failing, now), shownOfAKind)
	}
}
