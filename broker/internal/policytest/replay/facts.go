package replay

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/plugins/policy"
)

// facts states a call's past only for the first of a case.
func (s *sequence) facts(c tape.Call) cases.Facts {
	shown, r := s.shown(c.Shown), call.Decode(c.Method, c.Request).Request
	f := cases.Facts{
		Shown: *shown, OldRecords: s.oldRecords(c, r), PassedBy: c.Past.PassedBy, Target: pathState(c.Target), Staging: pathState(c.Staging), Disk: shown.Disk,
		Pod:    cases.Pod{Pod: c.Pod, Unknown: c.PodUnknown},
		Volume: cases.Volume{PV: shown.PersistentVolume, Unconfirmed: c.VolumeUnknown, Unknown: c.VolumeUnknown && (shown.PersistentVolume == nil || !c.Method.Delete)},
	}
	if s.last.IsZero() {
		f.Now, f.Attachments = c.Began, attachments(c, r, shown.Attachments.GetEntries())
		statePast(&f, c)
	}
	if reported := shown.Reported; reported.GetFailed() {
		f.Reported = &cases.Reported{Code: policy.Code_UNAVAILABLE}
	} else if reported != nil {
		f.Reported = &cases.Reported{NodeIDs: reported.NodeIds}
	}
	if facts.Detach.Has(c.Method) {
		f.FormerNode = shown.Attachments.GetFormerNode()
	}
	for _, own := range c.Own {
		f.Notes = append(f.Notes, cases.Notes{Policy: own.Policy, Notes: notes(own.Facts().Notes, c.Began)})
	}
	return f
}

// shown says that there were no deaths only where the case's answers suggest otherwise.
func (s *sequence) shown(t tape.Shown) *policy.Facts {
	shown := t.Facts()
	if s.died && shown.Deaths == nil && t.Asked.Has(policy.Fact_DEATHS) {
		shown.Deaths = []*policy.Death{}
	}
	return shown
}

func statePast(f *cases.Facts, c tape.Call) {
	past := c.Past
	f.Unstaged, f.Suspected = c.Method.Subject == method.Publish && !past.Staged, cases.Suspected{Calls: int64(past.SuspectedCalls), For: past.SuspectedFor}
	switch {
	case !past.Succeeded.IsZero():
		f.LastSuccess, f.LastRequest, f.Pinned = &cases.Age{Ago: c.Began.Sub(past.Succeeded)}, earlier(c), past.Pins
	case c.Method.Teardown():
		f.StatedHistory = "unknown"
	}
	switch {
	case !c.Method.SetsUp():
	case past.InDoubt:
		f.LastAttempt = &cases.Answer{Delivery: cases.Lost}
	case past.Attempted && c.Method.Node:
		// It leaves a mount so that its record stays. The place says what is there now.
		f.LastAttempt = &cases.Answer{To: c.Method, Delivery: cases.Answered, Code: policy.Code_INTERNAL, Leaves: &cases.PathState{State: cases.Mounted}}
	}
}

// oldRecords leaves out the records that the case's own calls have made.
func (s *sequence) oldRecords(c tape.Call, r *policy.Request) (old cases.OldRecords) {
	unlessMade := func(subject method.Subject, left string) cases.State {
		key := evidence.KeyOf(subject, r)
		if s.places[key] {
			return ""
		}
		s.places[key] = true
		return cases.State(left)
	}
	switch c.Method.Subject {
	case method.Stage:
		old.Staging = unlessMade(method.Stage, c.Past.OldRecord)
	case method.Publish:
		if old.Target = unlessMade(method.Publish, c.Past.OldRecord); r.StagingPath != "" {
			old.Staging = unlessMade(method.Stage, c.Past.OldStage)
		}
	}
	if c.Method.Teardown() && old.Staging+old.Target != "" {
		old.Earlier = earlier(c)
	}
	return old
}

// earlier tells a teardown what its record held. Of a repeat's last
// request the journal knows only whether it was another, so a stand-in differs.
func earlier(c tape.Call) cases.Earlier {
	n, setUp := csiyaml.Mapping(), &policy.Request{}
	if c.Past.ArgumentsChanged {
		csiyaml.Set(n, "volumeContext", csiyaml.OneLine(csiyaml.Entries(map[string]string{"csiward.io/earlier": "arguments"})))
	}
	if c.Past.SecretsChanged {
		csiyaml.Set(n, "secrets", csiyaml.OneLine(csiyaml.Entries(map[string]string{"earlier": redact.Mask})))
	}
	if c.Method.Teardown() && setUp.UnmarshalVT(c.Past.SetUp) == nil {
		if _, known := policy.AccessMode_name[int32(setUp.AccessMode)]; known && setUp.AccessMode != 0 {
			csiyaml.Set(n, "accessMode", csiyaml.Plain(setUp.AccessMode.String()))
		}
		if setUp.AccessType == policy.AccessType_BLOCK {
			csiyaml.Set(n, "accessType", csiyaml.Plain("block"))
		}
		csiyaml.Set(n, "fsType", csiyaml.Stated(setUp.FsType))
		if c.Method.Subject == method.Publish {
			csiyaml.Set(n, "stagingPath", cmp.Or(csiyaml.Stated(setUp.StagingPath), csiyaml.Plain("null")))
		}
		for key, value := range setUp.VolumeContext {
			setUp.VolumeContext[key] = masked(key, value)
		}
		csiyaml.Set(n, "volumeContext", csiyaml.Filled(csiyaml.Entries(setUp.VolumeContext)))
	}
	return cases.Earlier{Differences: csiyaml.Filled(n)}
}

func pathState(p tape.Place) *cases.PathState {
	// Whether a mount is of its parent's device must stay true on the case's own node.
	switch p.Device {
	case p.ParentDevice:
		p.Device = cases.NodeDevice
	case cases.NodeDevice:
		p.Device = p.ParentDevice
	}
	options := func(joined string) []string {
		return policy.SplitFlags([]string{masked("", strings.Join(redact.Flags([]string{joined}), ""))})
	}
	return &cases.PathState{
		State: cases.State(p.State), MountPoint: p.Point, FsType: p.FsType, Device: p.Device,
		Options: options(p.Options), SuperOptions: options(p.SuperOptions), MountedElsewhere: p.Elsewhere,
	}
}

func attachments(c tape.Call, r *policy.Request, shown []*policy.Attachment) (all []cases.Attachment) {
	if len(shown) == 0 && c.Past.AttachedAs != "" {
		shown = []*policy.Attachment{{NodeId: r.NodeId, AttachedAs: c.Past.AttachedAs, ConfirmedMs: max(c.Past.Succeeded.UnixMilli(), 0)}}
	}
	for _, a := range shown {
		confirmed := &cases.Age{Ago: c.Began.Sub(time.UnixMilli(a.ConfirmedMs)), Never: a.ConfirmedMs == 0}
		all = append(all, cases.Attachment{NodeID: a.NodeId, AttachedAs: a.AttachedAs, Confirmed: confirmed})
		if a.MountFailedMs != 0 {
			all[len(all)-1].MountFailed = &cases.Age{Ago: c.Began.Sub(time.UnixMilli(a.MountFailedMs))}
		}
	}
	return all
}

func notes(shown *policy.Notes, now time.Time) (all []*cases.Note) {
	add := func(notes map[string]*policy.Note, shared bool) {
		for _, key := range slices.Sorted(maps.Keys(notes)) {
			n := notes[key]
			all = append(all, &cases.Note{Age: now.Sub(time.UnixMilli(n.SetMs)), NoteChange: policy.NoteChange{
				Key: key, Text: n.Text, Number: n.Number, Summed: n.Summed, Shared: shared, KeepMs: n.ExpiresMs - n.SetMs,
			}})
		}
	}
	add(shown.GetVolume(), false)
	add(shown.GetShared(), true)
	for _, key := range slices.Sorted(maps.Keys(shown.GetTotals())) {
		others := shown.Totals[key]
		if own := shown.Volume[key]; own.GetSummed() {
			others -= own.Number
		}
		if others > 0 {
			all = append(all, &cases.Note{Elsewhere: true, NoteChange: policy.NoteChange{Key: key, Number: others}})
		}
	}
	return all
}
