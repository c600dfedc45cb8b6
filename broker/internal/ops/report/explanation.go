package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/state/bypass"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/plugins/policy"
)

// What fits on one screen.
const (
	// screenLines is shared by the calls of all the volumes shown.
	screenLines  = 30
	shownVolumes = 5
	shownOfAKind = 4
	shownText    = 240
)

// Explanation is what the broker knows of a volume, a snapshot, a pod, an allocation or a path.
type Explanation struct {
	Query string `json:"query"`
	// Started is when the broker started. No earlier call is known.
	Started time.Time `json:"started"`
	Now     time.Time `json:"now"`
	Volumes []Volume  `json:"volumes"`
	// Stages is filled for a pod or an allocation, and for a query that nothing is known of.
	Stages Stages `json:"otherStages,omitzero"`
	// Unresponsive names the drivers that answer nothing.
	Unresponsive []string `json:"unresponsive,omitempty"`
}

// Volume is the history and records of one volume of one driver.
type Volume struct {
	Driver string `json:"driver"`
	history.VolumeHistory
	Records   []evidence.ExplainedRecord `json:"records"`
	Notes     []*journal.Note            `json:"notes,omitempty"`
	BypassAll bool                       `json:"bypassAll"`
	Bypasses  []bypass.Rule              `json:"bypasses"`
}

// Text renders the explanation for a terminal.
func (e Explanation) Text() string {
	var p page
	for _, driver := range e.Unresponsive {
		p.line("NOT ANSWERING: driver %s accepts connections and answers nothing, so its calls wait. Restart it.", driver)
	}
	if len(e.Volumes) == 0 && !e.Stages.empty() {
		p.line("No call has named %s in the %s that this broker has run.", e.Query, span(e.Now.Sub(e.Started)))
	} else if len(e.Volumes) == 0 {
		p.line("Nothing is known of %s: no record, and no call in the %s that this broker has run.", e.Query, span(e.Now.Sub(e.Started)))
		p.line("Give the driver's volume ID (a PV's spec.csi.volumeHandle), a snapshot's ID, a pod's UID, a Nomad allocation's ID, or a target or staging path.")
		p.line("A PV's name works where the config has kubernetes: {volumes: true}.")
	}
	// Of a pod's many volumes, those that have had trouble come first.
	volumes := slices.Clone(e.Volumes)
	slices.SortStableFunc(volumes, func(a, b Volume) int { return cmp.Compare(b.trouble(), a.trouble()) })
	volumes = volumes[:min(len(volumes), shownVolumes)]
	for i, v := range volumes {
		if i > 0 {
			p.gap()
		}
		v.print(&p, e.Now, screenLines/len(volumes))
	}
	if more := len(e.Volumes) - len(volumes); more > 0 {
		p.gap()
		p.line("And %s; -o json has them.", count(more, "more volume"))
	}
	e.Stages.print(&p, e.Now)
	return p.String()
}

func (v Volume) trouble() int {
	if v.FirstError != nil {
		return len(v.Running) + 1
	}
	return len(v.Running)
}

// isSnapshot is true of the history of a snapshot or a group of them. That of a volume may hold its snapshots' creates.
func (v Volume) isSnapshot() bool {
	return slices.ContainsFunc(v.Calls, func(c history.Entry) bool {
		return c.Snapshot == v.Volume || c.Snapshot != "" && c.CreatedID == v.Volume
	}) ||
		slices.ContainsFunc(v.Running, func(r history.Running) bool { return r.Snapshot == v.Volume })
}

func (v Volume) print(p *page, now time.Time, lines int) {
	if v.isSnapshot() {
		p.line("Snapshot %s of %s%s", v.Volume, v.Driver, prefixed(", taken of volume ", v.SnapshotOf))
	} else {
		p.line("Volume %s of %s", v.Volume, v.Driver)
	}
	printBypasses(p, v.BypassAll, v.Bypasses)
	if f := v.FirstError; f != nil {
		p.line("First error, %s ago: %s %s", span(now.Sub(f.Time)), f.Method, f.Name())
		p.line("  %s", outcome(f.Code, f.Message))
	}
	v.printCalls(p, now, lines)
	for _, r := range v.Running[:min(len(v.Running), shownOfAKind)] {
		p.line("Running for %s, %s: %s %s", seconds(r.AgeSeconds), r.State, r.Method, r.Name())
		for _, s := range r.Steps[max(0, len(r.Steps)-shownOfAKind):] {
			p.line("      %s", describe(s))
		}
	}
	if more := len(v.Running) - shownOfAKind; more > 0 {
		p.line("  and %d more running", more)
	}
	if !v.isSnapshot() {
		v.printRecords(p, now)
	}
	v.printNotes(p, now)
}

// printCalls prints the latest calls that fit, and always the last.
func (v Volume) printCalls(p *page, now time.Time, lines int) {
	if len(v.Calls) == 0 {
		p.line("Calls: none has ended since the broker started.")
		return
	}
	calls := slices.Clone(v.Calls)
	slices.SortStableFunc(calls, func(a, b history.Entry) int { return a.Last.Compare(b.Last) })
	from, earlier := len(calls)-1, v.Forgotten
	for lines -= 1 + len(details(calls[from])); from > 0; from-- {
		if lines -= 1 + len(details(calls[from-1])); lines < 0 {
			break
		}
	}
	for _, c := range calls[:from] {
		earlier += c.Count
	}
	if p.line("Calls:"); earlier > 0 {
		p.line("  (%s)", count(earlier, "earlier call"))
	}
	var rows [][]string
	for _, c := range calls[from:] {
		often := "took " + seconds(c.TookSeconds)
		if c.Count > 1 {
			often = fmt.Sprintf("%d times in %s", c.Count, span(c.Last.Sub(c.First)))
		}
		rows = append(rows, []string{span(now.Sub(c.Last)) + " ago", c.Method, c.Code, often, c.Name()})
	}
	for i, row := range align(rows) {
		p.line("  %s", row)
		for _, detail := range details(calls[from+i]) {
			p.line("      %s", detail)
		}
	}
}

// details says how the call came to its end, unless that is obvious.
func details(c history.Entry) (lines []string) {
	told := c.Code == policy.Code_OK.String()
	for _, s := range c.Steps {
		if !c.Routine() && s.Action != "schedule" {
			lines = append(lines, describe(s))
		}
		told = told || s.Kind == trace.Sent && s.Code == c.Code && s.Text == c.Message
	}
	if c.CreatedID != "" {
		lines = append(lines, "created as "+c.CreatedID)
	}
	if !told {
		lines = append(lines, "the caller got "+outcome(c.Code, c.Message))
	}
	return lines
}

func describe(s history.Step) string {
	times, text := "", printable.Clip(s.Text, shownText)
	if s.Count > 1 {
		times = fmt.Sprintf(" (%d times)", s.Count)
	}
	switch {
	case s.Kind == trace.Sent:
		return strings.TrimSpace(s.Action+" "+s.Method) + times + ": " + delivery(s) + outcome(s.Code, s.Text)
	case s.Kind == trace.Decided && s.Observed:
		return fmt.Sprintf("%s only observes, and would have decided %s%s: %s", s.Policy, s.Action, times, text)
	case s.Kind == trace.Decided:
		return fmt.Sprintf("%s decided %s%s: %s", s.Policy, s.Action, times, text)
	case s.Kind == trace.Refused:
		return fmt.Sprintf("the broker refused %s to %s%s (%s): %s", s.Action, s.Policy, times, s.Guarantee, text)
	case s.Kind == trace.Broke:
		return fmt.Sprintf("the module of %s failed%s, so %s: %s", s.Policy, times, s.Action, text)
	case s.Kind == trace.Hid:
		return fmt.Sprintf("%s hid %s%s from the caller", s.Policy, s.Code, times)
	default:
		return fmt.Sprintf("the broker stepped in%s (%s, %s): %s", times, s.Guarantee, s.Action, text)
	}
}

func delivery(s history.Step) string {
	switch s.Delivery {
	case policy.Delivery_UNSENT.String():
		return "never sent, "
	case policy.Delivery_LOST.String():
		return "never answered, "
	default:
		return ""
	}
}

func outcome(code, message string) string {
	return code + prefixed(": ", printable.Clip(message, shownText))
}

func (v Volume) printRecords(p *page, now time.Time) {
	if len(v.Records) == 0 {
		p.line("Now: no record of a stage, publish or attachment.")
		return
	}
	p.line("Now:")
	for _, r := range v.Records[:min(len(v.Records), shownOfAKind)] {
		state := r.State
		if !r.LastSuccess.IsZero() {
			state += ", last OK " + span(now.Sub(r.LastSuccess)) + " ago"
		}
		p.line("  %s %s%s: %s%s", r.Kind, r.Path+r.NodeID, prefixed(" as ", r.AttachedAs), state, prefixed(", pinned ", strings.Join(r.Pinned, " ")))
		if r.Mount != "" {
			p.line("      mount: %s", r.Mount)
		}
	}
	if more := len(v.Records) - shownOfAKind; more > 0 {
		p.line("  and %s; -o json has them", count(more, "more record"))
	}
}
