package chain

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/csiward/csiward/plugins/policy"
)

// The limits of one note, and of one decision. Those of all a policy's notes are in package notes.
const (
	maxNoteKey     = 128
	maxNoteText    = 1024
	maxNoteKeep    = 3650 * 24 * time.Hour
	maxNoteChanges = 32
	maxCounters    = 32
)

var counterName = regexp.MustCompile(`^[\w-]{1,64}$`)

// asksFor checks that the hook named the fact of each part that came after the
// first release. An older broker would skip such a part, but it refuses a
// module whose hook names a fact that it does not know.
func asksFor(d *policy.Decision, asked Facts) error {
	for _, part := range []struct {
		does string
		set  bool
		fact policy.Fact
	}{
		{"changes a shared or summed note", slices.ContainsFunc(d.Notes, func(c *policy.NoteChange) bool { return c.GetShared() || c.GetSummed() }), policy.Fact_SHARED_NOTES},
		{"changes a note", len(d.Notes) > 0, policy.Fact_NOTES},
		{"counts", len(d.Count) > 0, policy.Fact_COUNTERS},
		{"changes a topology", len(d.EditReply.GetTopology())+len(d.EditReply.GetSetSegments()) > 0, policy.Fact_TOPOLOGY},
	} {
		if part.set && !asked.Has(part.fact) {
			return fmt.Errorf("it %s; add %s to the facts of its hook", part.does, part.fact)
		}
	}
	return nil
}

// wellFormedMemory checks a decision's notes and counts.
func (l *Link) wellFormedMemory(d *policy.Decision, at Moment, mode policy.AccessMode) error {
	asked, _ := l.Wants(at, mode)
	if err := asksFor(d, asked); err != nil {
		return err
	}
	if len(d.Notes) > maxNoteChanges {
		return fmt.Errorf("it changes more than %d notes", maxNoteChanges)
	}
	for i, c := range d.Notes {
		if err := wellFormedNote(c, at); err != nil {
			return err
		}
		if slices.ContainsFunc(d.Notes[:i], func(other *policy.NoteChange) bool { return other.Key == c.Key && other.Shared == c.Shared }) {
			return errors.New("it changes a note twice")
		}
	}
	for i, name := range d.Count {
		if !slices.Contains(l.Module.Manifest().GetCounters(), name) || slices.Contains(d.Count[:i], name) {
			return errors.New("it counts under a name that is not among the manifest's counters, or twice under one")
		}
	}
	return nil
}

// The errors quote no key, since a key is not yet scrubbed here.
func wellFormedNote(c *policy.NoteChange, at Moment) error {
	switch {
	case c.GetKey() == "" || len(c.Key) > maxNoteKey:
		return fmt.Errorf("a note's key has %d bytes; give it 1 to %d", len(c.GetKey()), maxNoteKey)
	case len(c.Text) > maxNoteText:
		return fmt.Errorf("a note's text has %d bytes; the most is %d", len(c.Text), maxNoteText)
	case !utf8.ValidString(c.Key) || !utf8.ValidString(c.Text):
		return errors.New("a note is not valid UTF-8")
	case c.KeepMs < 0 || c.KeepMs > maxNoteKeep.Milliseconds():
		return fmt.Errorf("a note is to be kept for %d ms; give a time from 0 to %d days", c.KeepMs, maxNoteKeep/(24*time.Hour))
	case c.Summed && (c.Shared || c.Number < 0):
		return errors.New("a summed note must be a volume's, and its number must not be negative")
	case c.Provisional && at != Before:
		return errors.New("a note can be provisional only before a call")
	default:
		return nil
	}
}

func checkCounters(names []string) []Problem {
	if len(names) > maxCounters || slices.ContainsFunc(names, func(name string) bool { return !counterName.MatchString(name) }) {
		return []Problem{{Message: fmt.Sprintf("the module's counters are not valid; it may have %d, each named by 1 to 64 letters, digits, _ and -", maxCounters)}}
	}
	return nil
}
