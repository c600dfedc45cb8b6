package cases

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/plugins/policy"
)

// Expect is what should come of a case. What is nil or empty text is not
// checked, except that a refusal, a break or a problem fails a case that does
// not expect it. Texts are parts of the real ones.
type Expect struct {
	// Requests are all that the driver gets, in order.
	Requests []Sent
	Code     *Heard
	Message  string
	Reply    proto.Message
	// Decisions are the actions of the decisions that are not empty.
	Decisions []Decision
	Reason    string
	Waits     []time.Duration
	Schedule  *policy.Schedule
	Pause     *policy.Pause
	// Notes are the volume's and the shared ones after the call. Counts are the counters added to.
	Notes  []Notes
	Counts []string
	// Refused are guarantees, one for each refusal.
	Refused         []string
	Broken, Invalid string
}

func (c *Case) expectKeys() []key {
	e := &c.Expect
	return []key{
		declare("decisions", &e.Decisions, statedList(decision).onOneLine()),
		declare("refused", &e.Refused, statedList(choice("guarantee", "G2", "G3", "G4", "G5", "G6", "G7", "G8", guard.Limit))),
		declare("broken", &e.Broken, part),
		declare("requests", &e.Requests, statedList(form[Sent]{c.readRequest, c.writeRequest})),
		declare("code", &e.Code, heard),
		declare("message", &e.Message, part),
		declare("reply", &e.Reply, reply(&c.Method)),
		declare("reason", &e.Reason, part),
		declare("waits", &e.Waits, statedList(span)),
		declare("schedule", &e.Schedule, schedule),
		declare("pause", &e.Pause, pause),
		declare("notes", &e.Notes, notes("age", "elsewhere")),
		declare("counts", &e.Counts, statedList(text)),
		declare("invalid", &e.Invalid, part),
	}
}

func (c *Case) readExpect(n *yamldoc.Node) {
	if n == nil && c.Position > 0 {
		return // another call of the sequence has one
	}
	if n.IsEmpty() {
		cmp.Or(n, c.node).Problem("expects nothing, so it could not fail; under expect: give at least one of requests, code, message and reply")
	}
	readKeys(n, c.expectKeys())
}

func (c *Case) readInvalid(found entries, invalid *yamldoc.Node) {
	for _, other := range append([]*yamldoc.Node{found["request"], found["facts"], found["answers"]}, found["expect"].Entries()...) {
		if other != nil && other != invalid {
			other.Problem("has no use beside invalid, since a policy that does not load gets no call; remove one of them")
		}
	}
	c.Expect.Invalid, _ = part.read(invalid)
}

// part is text that another must contain.
var part = text.checked(func(n *yamldoc.Node, words string) {
	if words == "" {
		n.Problem("is empty, and every text holds that; write some of the words expected")
	}
})

// Heard is the caller's code. A replay writes the Comment beside it.
type Heard struct {
	policy.Code
	Comment string
}

var heard = form[*Heard]{func(n *yamldoc.Node) (*Heard, bool) {
	c, ok := code().read(n)
	return &Heard{Code: c}, ok
}, func(h *Heard) *yaml.Node {
	n := code().write(h.Code)
	n.LineComment = h.Comment
	return n
}}

// Decision is an expected decision's action, and who makes it if the case says.
type Decision = tape.Decision

var action = choice("action", chain.Edit, chain.Reject, chain.Answer, chain.Schedule, chain.SendEach, chain.Undo, chain.Restage,
	chain.Retry, chain.ReplaceError, chain.Fail, chain.EditReply, chain.Pause, chain.Evict, chain.Hint, chain.Report)

// decision is an action, or a mapping from a policy's name to one.
var decision = form[Decision]{func(n *yamldoc.Node) (d Decision, ok bool) {
	if n.IsMapping() && len(n.Entries()) == 1 {
		n = n.Entries()[0]
		d.Policy = n.Key()
	}
	d.Action, ok = action.read(n)
	return d, ok
}, func(d Decision) *yaml.Node { return csiyaml.Entries(map[string]string{d.Policy: d.Action}) }}

// Sent is a request to the driver. A replay writes only the method of one without a Request.
type Sent struct {
	Method  *method.Method
	Request proto.Message
}

// readRequest starts from the caller's request, so that an edit which the case
// does not name fails it.
func (c *Case) readRequest(n *yamldoc.Node) (Sent, bool) {
	named := n.Get("call")
	if !n.IsMapping() && !n.IsWord("unchanged") {
		named = n
		if word, ok := n.Text(); !ok {
			return Sent{}, false
		} else if _, near := yamldoc.Nearest(word, method.Names()); !near {
			n.Problem("%s is not a request; write unchanged, a method's name, or the fields that differ from the caller's", yamldoc.Quote(word))
			return Sent{}, false
		}
	}
	m, _ := c.sent().read(named)
	m = cmp.Or(m, c.Method)
	s := Sent{Method: m, Request: csiyaml.Request(m, c.Request)}
	if m != c.Method && m.SetsUp() {
		s.Request = csiyaml.Request(m, c.Facts.LastRequest.Request)
	}
	if n.IsMapping() {
		csiyaml.Fill(s.Request, n, "call")
	}
	return s, true
}

func (c *Case) writeRequest(s Sent) *yaml.Node {
	if s.Request == nil {
		return c.sent().write(s.Method)
	}
	n := csiyaml.Write(s.Request, csiyaml.Request(s.Method, c.Request))
	csiyaml.Set(n, "call", c.sent().write(s.Method))
	return cmp.Or(csiyaml.Filled(n), csiyaml.Plain("unchanged"))
}

var schedule = optional(policy.Schedule{}, func(s *policy.Schedule) []key {
	return []key{
		declare("outlive", &s.OutliveMs, millis), declare("priority", &s.Priority, small), declare("queues", &s.Queues, listOf(queue)),
		declare("awaitDevice", &s.AwaitDevice, text), declare("keepReply", &s.KeepReplyMs, millis),
		declare("pageSize", &s.PageBytes, size), declare("delay", &s.DelayMs, millis),
	}
})

var queue = optional(policy.Queue{}, func(q *policy.Queue) []key {
	return []key{
		declare("key", &q.Key, text), declare("concurrency", &q.Concurrency, small), declare("reserved", &q.Reserved, small),
		declare("perSecond", &q.PerSecond, fraction), declare("slot", &q.SlotMs, millis),
	}
})

var pause = optional(policy.Pause{}, func(p *policy.Pause) []key {
	return []key{declare("key", &p.Key, text), declare("for", &p.ForMs, millis)}
})
