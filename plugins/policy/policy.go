// Package policy is the Go SDK for csiward policies.
//
// A policy is a function from an [Event] to a [Decision]. The broker owns all
// calls to the driver, waiting, state and undoing, so one source runs compiled
// in, as Wasm and as a go-plugin program. Wasm has no network and no files.
//
// # Settings
//
// [Policy.Configure] gets a [Setup], and returns a [Manifest] with a [Hook] for the
// events that it wants. Each of these declares one setting and returns its value:
//
//	s.String(key, default, help)    s.Strings(key, help)
//	s.Bool(key, default, help)      s.Choice(key, choices, help)
//	s.Int(key, default, help)       s.Regexp(key, help)
//	s.Number(key, default, help)    s.Methods(key, help)
//	s.Duration(key, default, help)  s.Code(key, help)
//	s.Size(key, default, help)      s.Codes(key, default, help)
//	Object(s, key, help, read)      Objects(s, key, help, read)
//
// s.Has(key) tells whether one is set, and s.Problem(key, message) refuses it.
//
// # Decisions
//
// [Policy.Decide] returns nil to let a call go on, a [Decision] literal, or one of:
//
//	Reject(code, reason)        ends the call before it reaches the driver
//	Fail(code, reason)          turns the driver's OK into an error
//	ReplaceError(code, reason)  gives the caller another code
//	Report(reason)              only logs and counts
//	Remember(changes...)        only changes notes
//
// A refusal is an order, unless d.On(ground) says what it rests on.
//
// # Notes
//
//	e.VolumeNote(key)  e.SharedNote(key)  e.Total(key)
//	SetNote(key, text, keep)  ClearNote(key)
//
// # Helpers
//
//	e.Now()  mode.ReaderOnly()  code.Final()
//	SplitFlags(entries)  ParseSize(text)  ParseCode(text)
//
// # Messages
//
// All else is generated from policy.proto, which describes every field and lies
// in a new policy's sdk folder. The field volume_id is VolumeId here, and
// GetVolumeId() reads it from a nil message too.
package policy

import (
	"strings"
	"time"
)

// Policy decides what happens around CSI calls.
type Policy interface {
	// Configure reads the settings and says which events the policy wants. It
	// is called once on each value, before any Decide.
	Configure(s *Setup) *Manifest

	// Decide answers one event; nil lets the call go on. It must not change
	// the event or keep state between calls: the broker runs several copies of
	// a policy, calls them concurrently and replaces them at any time. Notes
	// are its memory; see [Event.VolumeNote].
	Decide(e *Event) *Decision
}

// Setup is what a policy is told when it loads.
type Setup struct {
	*Settings

	// SeesMounts reports whether events can carry mount facts.
	SeesMounts bool

	// Log writes a line to the broker's log. It may be kept for use in Decide.
	Log func(line string)
}

// Configure runs p.Configure on c, and completes the manifest with the
// settings that p read and the problems in them. The runtimes call it.
func Configure(p Policy, c *Config, log func(line string)) *Manifest {
	settings := parseSettings(c)
	m := p.Configure(&Setup{Settings: settings, SeesMounts: c.GetSeesMounts(), Log: log})
	if m == nil {
		m = &Manifest{}
	}
	m.Settings = settings.finish()
	m.Problems = append(m.Problems, *settings.problems...)
	return m
}

// Reject ends a call before it reaches the driver.
func Reject(code Code, reason string) *Decision {
	return &Decision{Reason: reason, Reject: &Error{Code: code}}
}

// Fail turns the driver's OK into an error.
func Fail(code Code, reason string) *Decision {
	return &Decision{Reason: reason, Fail: &Error{Code: code}}
}

// ReplaceError gives the caller another code than the driver's.
func ReplaceError(code Code, reason string) *Decision {
	return &Decision{Reason: reason, ReplaceError: &Error{Code: code}}
}

// Report logs and counts a finding, and changes nothing.
func Report(reason string) *Decision { return &Decision{Reason: reason} }

// On names the decision's ground, and returns the decision. Without one it is an order.
func (x *Decision) On(ground Ground) *Decision {
	x.Ground = ground
	return x
}

// Now is the broker's clock at this event.
func (x *Event) Now() time.Time { return time.UnixMilli(x.GetNowMs()) }

// ReaderOnly reports whether the mode allows no writer.
func (x AccessMode) ReaderOnly() bool {
	return x == AccessMode_SINGLE_NODE_READER_ONLY || x == AccessMode_MULTI_NODE_READER_ONLY
}

// VolumeNote returns the note that the policy keeps under this key for the
// call's volume, or nil. The hook must ask for [Fact_NOTES].
func (x *Event) VolumeNote(key string) *Note { return x.GetFacts().GetNotes().GetVolume()[key] }

// SharedNote returns the note that the whole policy keeps under this key, or
// nil. The hook must ask for [Fact_SHARED_NOTES].
func (x *Event) SharedNote(key string) *Note { return x.GetFacts().GetNotes().GetShared()[key] }

// Total returns the sum of all volumes' summed notes with this key. The hook
// must ask for [Fact_SHARED_NOTES].
func (x *Event) Total(key string) int64 { return x.GetFacts().GetNotes().GetTotals()[key] }

// SetNote sets a note of the call's volume.
func SetNote(key, text string, keep time.Duration) *NoteChange {
	return &NoteChange{Key: key, Text: text, KeepMs: keep.Milliseconds()}
}

// ClearNote clears a note of the call's volume.
func ClearNote(key string) *NoteChange { return &NoteChange{Key: key, Clear: true} }

// Remember changes notes, and nothing else.
func Remember(changes ...*NoteChange) *Decision { return &Decision{Notes: changes} }

// HeldKey is the key of the note that marks a volume as held, with the cause as
// its text. The broker lists such volumes in its status, and counts them. The
// note itself stops nothing: the policy rejects the calls.
const HeldKey = "held"

// SplitFlags returns the single flags in a list of mount flags. An entry may
// hold several, joined by commas, and a comma between double quotes belongs to
// its value, as in an SELinux context.
func SplitFlags(entries []string) []string {
	var flags []string
	for _, entry := range entries {
		start, quoted := 0, false
		for i := 0; i <= len(entry); i++ {
			switch {
			case i < len(entry) && entry[i] == '"':
				quoted = !quoted
			case i == len(entry) || entry[i] == ',' && !quoted:
				if flag := strings.TrimSpace(entry[start:i]); flag != "" {
					flags = append(flags, flag)
				}
				start = i + 1
			}
		}
	}
	return flags
}
