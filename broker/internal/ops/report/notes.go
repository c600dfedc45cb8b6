package report

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/printable"
)

// shownNotes is how many of a volume's notes explain prints.
const shownNotes = 8

// Release is the outcome of a release command.
type Release struct {
	Query    string         `json:"query"`
	Cleared  []ReleasedNote `json:"cleared"`
	Warnings []string       `json:"warnings,omitempty"`
}

// ReleasedNote is a note that a release cleared.
type ReleasedNote struct {
	Driver string `json:"driver"`
	journal.Note
}

// Text renders the outcome for a terminal.
func (r Release) Text() string {
	var p page
	if len(r.Cleared) == 0 {
		p.line("Nothing changed: no such note is kept for %s.", r.Query)
	} else {
		p.line("Cleared %s:", count(len(r.Cleared), "note"))
	}
	for _, n := range r.Cleared {
		p.line("  %s %s of %s, %s", n.Kind, cmp.Or(n.ID, n.Name), n.Driver, describeNote(&n.Note))
	}
	for _, warning := range r.Warnings {
		p.line("warning: %s", warning)
	}
	return p.String()
}

func (v Volume) printNotes(p *page, now time.Time) {
	if len(v.Notes) == 0 {
		return
	}
	p.line("Notes, which csiward release clears:")
	for _, n := range v.Notes[:min(len(v.Notes), shownNotes)] {
		kept := "for another " + span(n.Expires.Sub(now))
		if n.Lasts() {
			kept = "until the " + n.Kind + " is deleted"
		}
		p.line("  %s (set %s ago, kept %s)", describeNote(n), span(now.Sub(n.Set)), kept)
	}
	if more := len(v.Notes) - shownNotes; more > 0 {
		p.line("  and %s; -o json has them", count(more, "more note"))
	}
}

func describeNote(n *journal.Note) string {
	owner, value := n.Policy, printable.Clip(n.Text, shownText)
	if n.Observed {
		owner += " (observing)"
	}
	if n.Number != 0 {
		value = strconv.FormatInt(n.Number, 10) + prefixed(", ", value)
	}
	return fmt.Sprintf("%s: %s%s", owner, n.Key, prefixed(" = ", value))
}
