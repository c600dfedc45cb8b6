package policytest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/suspicion"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// arrange makes the case's facts true by making the calls that would have led
// to them, with the policy switched off. So the journal holds what a real one would.
// It returns a problem if the facts contradict each other.
func (s *caseRun) arrange(ctx context.Context) string {
	if problem := s.impossibleFact(); problem != "" {
		return problem
	}
	s.driver.answers = nil
	s.mountTable.catchUp()
	s.arrangeOldRecords()
	if s.Position > 1 {
		s.arrangePlaces()
	} else if problem := s.arrangeFirst(ctx); problem != "" {
		return s.Locate([]string{"facts", "history"}, problem).String()
	}
	if decoded, stated := s.Decoded(), s.Facts.Suspected; decoded != nil && stated.Calls > 0 {
		count := suspicion.Open(s.core.Book, s.Now).For(new(evidence.Source{}.For(decoded)))
		count.Keep(journal.Suspicion{Calls: int(stated.Calls), Since: s.Now().Add(-stated.For)})
	}
	s.arrangeDeaths()
	if problem := s.arrangeNotes(); problem != "" {
		return s.Locate([]string{"facts", "notes"}, problem).String()
	}
	return ""
}

func (s *caseRun) arrangeOldRecords() {
	old := s.Facts.OldRecords
	for subject, left := range map[method.Subject]cases.State{method.Stage: old.Staging, method.Publish: old.Target} {
		if left == "" {
			continue
		}
		decoded := call.Decode(s.SetUp(), encode(old.Request))
		if decoded == nil {
			return
		}
		r := decoded.Request
		key := evidence.KeyOf(subject, r)
		s.core.Book.Apply(key, journal.Assumed(journal.Record{Key: key, LeftMount: left == cases.Mounted, Details: journal.Details{
			StagingPath: r.StagingPath, AccessMode: r.AccessMode, AccessType: r.AccessType, FsType: r.FsType, VolumeContext: journal.ContextOf(r.VolumeContext),
		}}))
	}
}

func (s *caseRun) arrangeDeaths() {
	decoded, lost := s.Decoded(), wire.Result{Delivery: policy.Delivery_LOST}
	if decoded == nil {
		return
	}
	for _, death := range slices.Backward(s.Facts.Deaths) {
		id := s.driver.Instance()
		if death != cases.Elsewhere {
			s.core.Deaths.Ended(id, s.Method, decoded.VolumeOrName(), lost)
		}
		if death != cases.Alone {
			s.core.Deaths.Ended(id, s.Method, "another volume", lost)
		}
		s.driver.deaths++
	}
}

// arrangePlaces changes only what the call states, since the rest follows from the calls before it.
func (s *caseRun) arrangePlaces() {
	decoded := s.Decoded()
	if decoded == nil {
		return
	}
	r := decoded.Request
	if s.Method.Teardown() && r.StagingPath == "" {
		r.StagingPath = s.core.Book.Get(evidence.KeyOf(s.Method.Subject, r)).StagingPath
	}
	if s.mountTable.Look(r.StagingPath).Content == mounts.Absent {
		s.mountTable.set(r.StagingPath, cases.PathState{State: cases.Empty}) // the caller makes it
	}
	s.setPlaces(r)
}

// setPlaces takes a stated place for a description of what the recorded calls left
// there. Only a mount that is gone, or the fact passedBy, makes it something else.
func (s *caseRun) setPlaces(r *policy.Request) {
	for subject, stated := range map[method.Subject]*cases.PathState{method.Stage: s.Facts.Staging, method.Publish: s.Facts.Target} {
		key := evidence.KeyOf(subject, r)
		if stated != nil && key.Location != "." {
			s.mountTable.set(key.Location, *stated)
		}
		record, now := s.core.Book.Get(key), guard.MarkOf(s.mountTable.Look(key.Location))
		switch {
		case !record.Exists():
			continue
		case s.Facts.PassedBy && subject == s.Method.Subject:
			record.Seen = journal.Mark{Shows: "another mount", Mounted: true}
		case !record.Seen.IsZero() && (now.Mounted && record.Seen.Mounted || s.Position <= 1 && (now.Mounted || record.Success.IsZero())):
			record.Seen = now
		}
		s.core.Book.Apply(key, journal.Assumed(record))
	}
}

func (s *caseRun) arrangeFirst(ctx context.Context) (problem string) {
	f, m, request := s.Facts, s.Method, s.Request
	if setUp := s.SetUp(); setUp != nil {
		m, request = setUp, f.LastRequest.Request
	}
	decoded := call.Decode(m, encode(request))
	if decoded == nil {
		return "" // the core tracks no such call
	}
	r := decoded.Request
	s.mountTable.set(r.StagingPath, cases.PathState{State: cases.Empty})
	if m.Node && m.Subject != method.Stage && r.StagingPath != "" {
		s.setUp(ctx, method.Find(policy.NodeStageVolume), request, !f.Unstaged)
	}
	for _, target := range f.LivePublishes {
		publish, _ := csiyaml.Request(method.Find(policy.NodePublishVolume), request).(*csi.NodePublishVolumeRequest)
		publish.TargetPath = target
		s.setUp(ctx, method.Find(policy.NodePublishVolume), publish, true)
	}
	s.arrangePast(ctx, m, r)
	s.recordAttachments()
	s.setPlaces(r)
	return s.checkHistory(r)
}

func (s *caseRun) arrangePast(ctx context.Context, m *method.Method, r *policy.Request) {
	switch f := s.Facts; {
	case m.Subject == "":
		s.mountTable.set(r.TargetPath, cases.PathState{State: cases.Mounted}) // as stats and expansion find it
	case f.History == policy.History_REPEAT:
		s.setUp(ctx, m, f.LastRequest.Request, !f.LastSuccess.Never)
		if record := s.core.Book.Get(evidence.KeyOf(m.Subject, r)); record.Exists() {
			record.Success.At, record.Pins = s.began.Add(-f.LastSuccess.Ago), f.Pinned
			s.core.Book.Apply(record.Key, journal.Assumed(record))
		}
	case s.Method.Teardown():
		s.setUp(ctx, m, f.LastRequest.Request, false)
	case f.History == policy.History_HISTORY_UNKNOWN && m.Node:
		s.mountTable.set(evidence.KeyOf(m.Subject, r).Location, cases.PathState{State: cases.Filled})
	}
	if last := s.Facts.LastAttempt; last != nil {
		s.driver.answers = []cases.Answer{*last}
		s.core.Unary(ctx, s.Method, encode(s.Request))
	}
}

// setUp has the driver do a stage, publish or attach: through the core if it
// is to be on record, and otherwise directly.
func (s *caseRun) setUp(ctx context.Context, m *method.Method, like proto.Message, recorded bool) {
	body := encode(csiyaml.Request(m, like))
	if recorded {
		s.core.Unary(ctx, m, body)
	} else {
		s.driver.Call(ctx, m, body)
	}
}

func (s *caseRun) recordAttachments() {
	for _, a := range s.Facts.Attachments {
		key := journal.Key{Subject: method.Attach, Volume: a.VolumeID, Location: a.NodeID}
		r := s.core.Book.Get(key)
		r.AttachedAs, r.Success.At = a.AttachedAs, time.Time{}
		if !a.Confirmed.Never {
			r.Success.At = s.began.Add(-a.Confirmed.Ago)
		}
		s.core.Book.Apply(key, journal.Assumed(r))
	}
}

// checkHistory compares a stated history with the one that the core will find.
func (s *caseRun) checkHistory(r *policy.Request) string {
	if s.Facts.StatedHistory == "" || !s.Method.SetsUp() {
		return ""
	}
	key := evidence.KeyOf(s.Method.Subject, r)
	state := guard.State{Method: s.Method, Request: r, Now: time.Now(), Record: s.core.Book.Get(key)}
	if s.seesMounts {
		state.Path = s.mountTable.Look(key.Location)
	}
	if found := guard.History(state); found != s.Facts.History {
		name := strings.ToLower(strings.TrimPrefix(found.String(), "HISTORY_"))
		return fmt.Sprintf("with this case's other facts and seesMounts the broker finds the history %s; write that, or change them", name)
	}
	return ""
}

// encode cannot fail: a case's text is UTF-8.
func encode(m proto.Message) []byte {
	body, _ := proto.Marshal(m)
	return body
}

// impossibleFact finds a fact that a broker with this config would never have.
// A case that rests on one says nothing about that broker.
func (s *caseRun) impossibleFact() (problem string) {
	f := s.Facts
	if f.FormerNode != nil && s.lacksAttachments {
		return s.Locate([]string{"facts", "formerNode"}, "the broker never knows this without kubernetes: {attachments: true}; add that to the config").String()
	}
	var path []string
	switch {
	case s.seesMounts:
		return ""
	case f.NeedsMounts != "":
		path = []string{"facts", f.NeedsMounts}
	case slices.ContainsFunc(s.Answers, func(a cases.Answer) bool { return a.Disk != nil }):
		path = []string{"answers"}
	case len(s.Watch) > 0:
		path = []string{"watch"}
	default:
		return ""
	}
	return s.Locate(path, "the broker knows of no mount or disk without seesMounts; set seesMounts: true, or remove this").String()
}
