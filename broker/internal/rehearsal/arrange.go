package rehearsal

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/cases"
	"github.com/csiward/csiward/broker/internal/csiyaml"
	"github.com/csiward/csiward/broker/internal/guard"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/plugins/policy"
)

// arrange makes the case's facts true by making the calls that would have led
// to them, while the policy sleeps. So the journal holds what a real one would.
// It says so if the facts contradict each other.
func (s *scene) arrange(ctx context.Context) (problem string) {
	f, m, request := s.Facts, s.Method, s.Request
	if setUp := s.SetUp(); setUp != nil {
		m, request = setUp, f.LastRequest
	}
	decoded := call.Decode(m, encode(request))
	if decoded == nil {
		return "" // the core tracks no such call
	}
	r := decoded.Request
	s.table.set(r.StagingPath, cases.Place{State: cases.Empty})
	if m.Node && m.Subject != method.Stage && r.StagingPath != "" {
		s.setUp(ctx, method.Find(policy.NodeStageVolume), request, f.Staged)
	}
	for _, target := range f.LivePublishes {
		publish, _ := csiyaml.Request(method.Find(policy.NodePublishVolume), request).(*csi.NodePublishVolumeRequest)
		publish.TargetPath = target
		s.setUp(ctx, method.Find(policy.NodePublishVolume), publish, true)
	}
	s.arrangePast(ctx, m, r)
	s.recordAttachments()
	if f.Staging != nil {
		s.table.set(r.StagingPath, *f.Staging)
	}
	if f.Target != nil {
		s.table.set(r.TargetPath, *f.Target)
	}
	return s.checkHistory(r)
}

func (s *scene) arrangePast(ctx context.Context, m *method.Method, r *policy.Request) {
	switch f := s.Facts; {
	case m.Subject == "":
		s.table.set(r.TargetPath, cases.Place{State: cases.Mounted}) // as stats and expansion find it
	case f.History == policy.History_REPEAT:
		s.setUp(ctx, m, f.LastRequest, !f.LastSuccess.Never)
		s.core.Book.Note(keyOf(m, r), func(record *journal.Record) {
			record.Success.At, record.Pins = s.began.Add(-f.LastSuccess.Ago), f.Pinned
		})
	case s.Method.Teardown():
		s.setUp(ctx, m, f.LastRequest, false)
	case f.History == policy.History_HISTORY_UNKNOWN && m.Node:
		s.table.set(keyOf(m, r).Place, cases.Place{State: cases.Filled})
	}
	if last := s.Facts.LastAttempt; last != nil {
		s.driver.answers = []cases.Answer{*last}
		s.core.Unary(ctx, s.Method, encode(s.Request))
	}
}

// setUp has the driver do a stage, publish or attach: through the core if it
// is to be on record, and otherwise behind its back.
func (s *scene) setUp(ctx context.Context, m *method.Method, like proto.Message, recorded bool) {
	body := encode(csiyaml.Request(m, like))
	if recorded {
		s.core.Unary(ctx, m, body)
	} else {
		s.driver.Call(ctx, m, body)
	}
}

func (s *scene) recordAttachments() {
	for _, a := range s.Facts.Attachments {
		s.core.Book.Write(journal.Key{Subject: method.Attach, Volume: a.VolumeID, Place: a.NodeID}, func(r *journal.Record) {
			r.AttachedAs, r.Success.At = a.AttachedAs, time.Time{}
			if !a.Confirmed.Never {
				r.Success.At = s.began.Add(-a.Confirmed.Ago)
			}
		})
	}
}

// checkHistory holds a stated history against the one that the core will find.
func (s *scene) checkHistory(r *policy.Request) string {
	if !s.Facts.HistoryStated || !s.Method.SetsUp() {
		return ""
	}
	key := keyOf(s.Method, r)
	state := guard.State{Method: s.Method, Request: r, Now: time.Now(), Record: s.core.Book.Get(key)}
	if s.SeesMounts {
		state.Place = s.table.Look(key.Place)
	}
	if found := guard.History(state); found != s.Facts.History {
		name := strings.ToLower(strings.TrimPrefix(found.String(), "HISTORY_"))
		return fmt.Sprintf("with this case's other facts and seesMounts the broker finds the history %s; write that, or change them", name)
	}
	return ""
}

func keyOf(m *method.Method, r *policy.Request) journal.Key {
	key := journal.Key{Subject: m.Subject, Volume: r.VolumeId, Place: r.NodeId}
	switch m.Subject {
	case method.Stage:
		key.Place = filepath.Clean(r.StagingPath)
	case method.Publish:
		key.Place = filepath.Clean(r.TargetPath)
	}
	return key
}

// encode cannot fail: a case's text is UTF-8.
func encode(m proto.Message) []byte {
	body, _ := proto.Marshal(m)
	return body
}
