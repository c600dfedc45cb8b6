package replay

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	y "github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/plugins/policy"
)

// writeFacts states a call's past only for the first of a case.
func (s *sequence) writeFacts(c tape.Call) *yaml.Node {
	n, seen := y.Mapping(), &policy.Facts{}
	_ = seen.UnmarshalVT(c.Facts) // the tape encoded it
	if s.last.IsZero() {
		y.Set(n, "now", instant(c.Began))
		writePast(n, c)
		entries := seen.Attachments.GetEntries()
		if node := call.Decode(c.Method, c.Request).Request.NodeId; len(entries) == 0 && c.Past.AttachedAs != "" {
			entries = []*policy.Attachment{{NodeId: node, AttachedAs: c.Past.AttachedAs, ConfirmedMs: max(c.Past.Succeeded.UnixMilli(), 0)}}
		}
		if len(entries) > 0 {
			y.Set(n, "attachments", listOf(entries, func(a *policy.Attachment) *yaml.Node { return writeAttachment(a, c.Began) }))
		}
	}
	y.Set(n, "oldRecords", s.writeOldRecords(c))
	y.Set(n, "allDeaths", s.writeDeaths(c.Deaths))
	y.Set(n, "passedBy", flag(c.Past.PassedBy))
	y.Set(n, "target", writePlace(c.Target))
	y.Set(n, "staging", writePlace(c.Staging))
	writeCluster(n, c, seen)
	notes := y.Mapping()
	for _, of := range c.Notes {
		y.Set(notes, of.Policy, writeNotes(of, c.Began))
	}
	y.Set(n, "notes", filled(notes))
	return n
}

func writePast(n *yaml.Node, c tape.Call) {
	past := c.Past
	if c.Method.Subject == method.Publish && !past.Staged {
		y.Set(n, "staged", y.Plain("false"))
	}
	if past.HeldCalls > 0 {
		held := y.Mapping()
		y.Set(held, "calls", number(int64(past.HeldCalls)))
		y.Set(held, "for", duration(past.HeldFor))
		y.Set(n, "suspected", oneLine(held))
	}
	switch {
	case !past.Succeeded.IsZero():
		y.Set(n, "lastSuccess", age(c.Began, past.Succeeded))
		y.Set(n, "lastRequest", filled(writeLastRequest(c)))
		pins := y.Mapping()
		y.Set(pins, "readonly", flag(past.Pins.Readonly))
		y.Set(pins, "addMountFlags", texts(past.Pins.AddFlags))
		y.Set(pins, "removeMountFlags", texts(past.Pins.RemoveFlags))
		y.Set(n, "pinned", filled(pins))
	case c.Method.Teardown():
		y.Set(n, "history", y.Plain("unknown"))
	}
	switch {
	case !c.Method.SetsUp():
	case past.InDoubt:
		y.Set(n, "lastAttempt", y.Plain("lost"))
	case past.Attempted && c.Method.Node:
		attempt := y.Mapping()
		y.Set(attempt, "code", code(policy.Code_INTERNAL))
		y.Set(attempt, "leaves", y.Plain("mounted")) // so that its record stays; the place says what is there now
		y.Set(n, "lastAttempt", oneLine(attempt))
	}
}

// writeOldRecords leaves out the records that the case's own calls have made.
func (s *sequence) writeOldRecords(c tape.Call) *yaml.Node {
	n, r := y.Mapping(), call.Decode(c.Method, c.Request).Request
	old := func(subject method.Subject, left string) {
		key := evidence.KeyOf(subject, r)
		if !s.places[key] {
			y.Set(n, map[method.Subject]string{method.Stage: "staging", method.Publish: "target"}[subject], text(left))
		}
		s.places[key] = true
	}
	if c.Method.Subject == method.Publish && r.StagingPath != "" {
		old(method.Stage, c.Past.OldStage)
	}
	if old(c.Method.Subject, c.Past.OldRecord); len(n.Content) > 0 && c.Method.Teardown() {
		y.Set(n, "request", filled(writeLastRequest(c)))
	}
	return filled(n)
}

// writeDeaths says that there were none only where the case's answers suggest otherwise.
func (s *sequence) writeDeaths(deaths []*policy.Death) *yaml.Node {
	if deaths == nil || len(deaths) == 0 && !s.died {
		return nil
	}
	return listOf(deaths, func(d *policy.Death) *yaml.Node {
		n := y.Mapping()
		y.Set(n, "at", instant(time.UnixMilli(d.AtMs)))
		y.Set(n, "method", text(d.Method))
		y.Set(n, "alone", flag(d.Alone))
		y.Set(n, "recovered", flag(d.Recovered))
		return oneLine(n)
	})
}

func instant(t time.Time) *yaml.Node { return y.Plain(t.UTC().Format("2006-01-02T15:04:05.000Z")) }

func age(now, then time.Time) *yaml.Node { return cmp.Or(duration(now.Sub(then)), y.Plain("0s")) }

// writeLastRequest tells a teardown what its record held. Of a repeat's last
// request the journal knows only whether it was another, so a stand-in differs.
func writeLastRequest(c tape.Call) *yaml.Node {
	n, setUp := y.Mapping(), &policy.Request{}
	if c.Past.ArgumentsChanged {
		y.Set(n, "volumeContext", oneLine(y.Entries(map[string]string{"csiward.io/earlier": "arguments"})))
	}
	if c.Past.SecretsChanged {
		y.Set(n, "secrets", oneLine(y.Entries(map[string]string{"earlier": redact.Mask})))
	}
	if !c.Method.Teardown() || setUp.UnmarshalVT(c.Past.SetUp) != nil {
		return n
	}
	if _, known := policy.AccessMode_name[int32(setUp.AccessMode)]; known && setUp.AccessMode != 0 {
		y.Set(n, "accessMode", y.Plain(setUp.AccessMode.String()))
	}
	if setUp.AccessType == policy.AccessType_BLOCK {
		y.Set(n, "accessType", y.Plain("block"))
	}
	y.Set(n, "fsType", text(setUp.FsType))
	if c.Method.Subject == method.Publish {
		y.Set(n, "stagingPath", cmp.Or(text(setUp.StagingPath), y.Plain("null")))
	}
	for key, value := range setUp.VolumeContext {
		setUp.VolumeContext[key] = masked(key, value)
	}
	y.Set(n, "volumeContext", filled(y.Entries(setUp.VolumeContext)))
	return n
}

func writePlace(p tape.Place) *yaml.Node {
	if p.FsType == "" {
		return text(p.State)
	}
	// Whether a mount is of its parent's device must stay true on the case's own node.
	switch p.Device {
	case p.ParentDevice:
		p.Device = cases.NodeDevice
	case cases.NodeDevice:
		p.Device = p.ParentDevice
	}
	options := func(joined string) *yaml.Node {
		return texts(policy.SplitFlags([]string{masked("", strings.Join(redact.Flags([]string{joined}), ""))}))
	}
	n := y.Mapping()
	y.Set(n, "state", text(p.State))
	y.Set(n, "fsType", text(p.FsType))
	y.Set(n, "device", text(p.Device))
	y.Set(n, "mountPoint", text(p.Point))
	y.Set(n, "options", options(p.Options))
	y.Set(n, "superOptions", options(p.SuperOptions))
	y.Set(n, "mountedElsewhere", flag(p.Elsewhere))
	return oneLine(n)
}

func writeAttachment(a *policy.Attachment, now time.Time) *yaml.Node {
	n, confirmed := y.Mapping(), y.Plain("never")
	if a.ConfirmedMs != 0 {
		confirmed = age(now, time.UnixMilli(a.ConfirmedMs))
	}
	y.Set(n, "nodeId", text(a.NodeId))
	y.Set(n, "attachedAs", text(a.AttachedAs))
	y.Set(n, "confirmed", confirmed)
	return oneLine(n)
}

func writeCluster(n *yaml.Node, c tape.Call, seen *policy.Facts) {
	if pv := seen.PersistentVolume; c.VolumeUnknown && (pv == nil || !c.Method.Delete) {
		y.Set(n, "persistentVolume", y.Plain("unknown"))
	} else if pv != nil {
		written := y.Mapping()
		y.Set(written, "unconfirmed", flag(c.VolumeUnknown))
		y.Set(written, "name", text(pv.Name))
		y.Set(written, "storageClass", text(pv.StorageClass))
		y.Set(written, "claimNamespace", text(pv.ClaimNamespace))
		y.Set(written, "claimName", text(pv.ClaimName))
		y.Set(written, "labels", filled(y.Entries(pv.Labels)))
		y.Set(n, "persistentVolume", written)
	}
	y.Set(n, "disk", writeDisk(seen.Disk))
	if reported := seen.Reported; reported.GetFailed() {
		y.Set(n, "reported", oneLine(y.Entries(map[string]string{"code": policy.Code_UNAVAILABLE.String()})))
	} else if reported != nil {
		y.Set(n, "reported", cmp.Or(texts(reported.NodeIds), y.List()))
	}
	if former := seen.Attachments.GetFormerNode(); former != nil && c.Method.Name == policy.ControllerUnpublishVolume {
		written := y.Mapping()
		y.Set(written, "name", text(former.Name))
		y.Set(written, "nodeIds", texts(former.NodeIds))
		y.Set(written, "doubt", text(former.Doubt))
		y.Set(written, "pending", flag(former.Pending))
		y.Set(n, "formerNode", written)
	}
}

func writeNotes(of tape.Notes, now time.Time) *yaml.Node {
	fact := &policy.Notes{}
	_ = fact.UnmarshalVT(of.Fact) // the tape encoded it
	var all []*yaml.Node
	add := func(notes map[string]*policy.Note, shared bool) {
		for _, key := range slices.Sorted(maps.Keys(notes)) {
			n, note := y.Mapping(), notes[key]
			y.Set(n, "key", text(key))
			y.Set(n, "text", text(note.Text))
			y.Set(n, "number", number(note.Number))
			y.Set(n, "summed", flag(note.Summed))
			y.Set(n, "shared", flag(shared))
			y.Set(n, "age", duration(now.Sub(time.UnixMilli(note.SetMs))))
			y.Set(n, "keep", duration(time.Duration(note.ExpiresMs-note.SetMs)*time.Millisecond))
			all = append(all, oneLine(n))
		}
	}
	add(fact.Volume, false)
	add(fact.Shared, true)
	for _, key := range slices.Sorted(maps.Keys(fact.Totals)) {
		others := fact.Totals[key]
		if own := fact.Volume[key]; own.GetSummed() {
			others -= own.Number
		}
		if n := y.Mapping(); others > 0 {
			y.Set(n, "key", text(key))
			y.Set(n, "number", number(others))
			y.Set(n, "elsewhere", flag(true))
			all = append(all, oneLine(n))
		}
	}
	return y.List(all...)
}
