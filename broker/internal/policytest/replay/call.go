package replay

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// maxTimes bounds how often a repeated call is made again. The repeats that are left out are the earliest.
	maxTimes = 100
	// slowAnswer is the time from which an answer's own is worth stating.
	slowAnswer = 50 * time.Millisecond
	shownText  = 200
)

// sequence is what the earlier calls of a case have led to.
type sequence struct {
	// last is when the call before began; zero for the first.
	last time.Time
	// secrets has, for each method, the different secrets that it came with.
	secrets map[*method.Method][]string
	// places are those that the calls were about.
	places map[journal.Key]bool
	// staged is set once a stage has succeeded, which a restage repeats, and died once the driver has.
	staged, died bool
}

func (s *sequence) next(c tape.Call) *cases.Case {
	mask := s.maskFor(c)
	next := &cases.Case{
		Method: c.Method, Request: decode(c.Method.NewRequest(), c.Request, mask), Deadline: c.Deadline, Bypassed: c.Bypassed, BypassAll: c.BypassAll,
	}
	if times := min(c.Times, maxTimes); times > 1 {
		next.Times, next.Every = int64(times), c.Last.Sub(c.Began)/time.Duration(c.Times-1)
		c.Began = c.Began.Add(next.Every * time.Duration(c.Times-times))
	}
	if !s.last.IsZero() {
		next.After = c.Began.Sub(s.last)
	}
	next.Facts = s.facts(c)
	for _, rpc := range c.RPCs {
		next.Answers = append(next.Answers, s.answer(rpc))
	}
	next.Expect = s.expect(c, next.Request, mask)
	s.last, s.staged = c.Last, s.staged || c.Method.Name == policy.NodeStageVolume && c.Succeeded
	return next
}

// maskFor numbers the masks of secrets that have changed, so that a policy is told of the change again.
func (s *sequence) maskFor(c tape.Call) string {
	if !slices.Contains(s.secrets[c.Method], c.Secrets) {
		s.secrets[c.Method] = append(s.secrets[c.Method], c.Secrets)
	}
	if i := slices.Index(s.secrets[c.Method], c.Secrets); i > 0 {
		return fmt.Sprintf("[redacted-%d]", i+1)
	}
	return redact.Mask
}

// decode reads a message from the tape. The file will leave the node, so a value
// that only looks like a credential, such as a parameter named password, is masked too.
func decode(m proto.Message, body []byte, mask string) proto.Message {
	_ = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, m) // of a malformed reply, what can be read
	redact.Message(m)
	redact.EditValues(m, func(key, value string) string {
		if value == redact.Mask || key == "" && strings.HasSuffix(value, redact.Mask) {
			return strings.ReplaceAll(value, redact.Mask, mask)
		}
		return masked(key, value)
	})
	return m
}

func masked(key, value string) string {
	var none redact.Secrets
	if probe := key + "=x"; value != "" && none.Scrub(probe) != probe {
		return redact.Mask
	}
	return none.Scrub(value)
}

func (s *sequence) answer(rpc tape.RPC) cases.Answer {
	s.died = s.died || rpc.Died
	shown := s.shown(rpc.Shown)
	a := cases.Answer{
		To: rpc.Method, Delivery: cases.Answered, Code: rpc.Code, Message: rpc.Message,
		Leaves: pathState(rpc.Leaves), Shown: *shown, Disk: shown.Disk, CallerLeaves: rpc.CallerLeft,
	}
	switch {
	case rpc.Died:
		a.Delivery = cases.Died
	case rpc.Delivery == policy.Delivery_LOST:
		a.Delivery = cases.Lost
	case rpc.Delivery == policy.Delivery_UNSENT:
		a.Delivery = cases.Unsent
	case rpc.Code == policy.Code_OK && rpc.Method.NewReply().ProtoReflect().Descriptor().Fields().Len() > 0:
		a.Reply = decode(rpc.Method.NewReply(), rpc.Reply, redact.Mask)
	}
	if rpc.Took >= slowAnswer {
		a.Took = rpc.Took
	}
	return a
}

func (s *sequence) expect(c tape.Call, request proto.Message, mask string) cases.Expect {
	e := cases.Expect{
		Decisions: append([]cases.Decision{}, c.Decisions...), Refused: c.Refused, Requests: []cases.Sent{},
		// The text is not expected, since it may have a time or a delay in it.
		Code: &cases.Heard{Code: c.Code, Comment: printable.Clip(printable.Line(c.Message), shownText)},
	}
	e.Broken, _, _ = strings.Cut(c.Broken, ":")
	if len(c.Reply) > 0 {
		e.Reply = decode(c.Method.NewReply(), c.Reply, redact.Mask)
	}
	for _, rpc := range c.RPCs {
		sent := cases.Sent{Method: rpc.Method}
		switch {
		case rpc.Delivery == policy.Delivery_UNSENT:
			continue
		case rpc.Method == c.Method && rpc.Request == nil:
			sent.Request = request
		case rpc.Method == c.Method:
			sent.Request = decode(rpc.Method.NewRequest(), rpc.Request, mask)
		case s.staged && !rpc.Method.Teardown():
			sent.Request = decode(rpc.Method.NewRequest(), rpc.Request, redact.Mask)
		}
		e.Requests = append(e.Requests, sent)
	}
	return e
}
