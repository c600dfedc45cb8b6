package cases

import (
	"cmp"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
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
	Code     *policy.Code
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

// Sent is a request to the driver.
type Sent struct {
	Method  *method.Method
	Request proto.Message
}

func readInvalid(keys map[string]*yamldoc.Node, invalid *yamldoc.Node) Expect {
	for _, other := range append([]*yamldoc.Node{keys["request"], keys["facts"], keys["answers"]}, keys["expect"].Entries()...) {
		if other != nil && other != invalid {
			other.Problem("has no use beside invalid, since a policy that does not load gets no call; remove one of them")
		}
	}
	return Expect{Invalid: readPart(invalid)}
}

func (c *Case) readExpect(n *yamldoc.Node) Expect {
	if n.IsEmpty() {
		cmp.Or(n, c.node).Problem("expects nothing, so it could not fail; under expect: give at least one of requests, code, message and reply")
	}
	keys := n.Fields("requests", "code", "message", "reply", "decisions", "reason", "waits", "schedule", "pause", "notes", "counts", "refused", "broken", "invalid")
	e := Expect{
		Message: readPart(keys["message"]), Reason: readPart(keys["reason"]), Broken: readPart(keys["broken"]),
		Requests: readList(keys["requests"], c.readRequest),
		Waits:    readList(keys["waits"], func(n *yamldoc.Node) time.Duration { return durationOr(n, 0) }),
		Schedule: readSchedule(keys["schedule"]), Pause: readPause(keys["pause"]),
		Decisions: readList(keys["decisions"], decisionOf(wordOf("action", chain.Edit, chain.Reject, chain.Answer, chain.Schedule, chain.SendEach,
			chain.Undo, chain.Restage, chain.Retry, chain.ReplaceError, chain.Fail, chain.EditReply, chain.Pause, chain.Evict, chain.Hint, chain.Report))),
		Notes: readNotes(keys["notes"]), Counts: readList(keys["counts"], func(n *yamldoc.Node) string { return textOr(n, "") }),
		Refused: readList(keys["refused"], wordOf("guarantee", "G2", "G3", "G4", "G5", "G6", "G7", "G8", guard.Limit)),
	}
	if code, ok := readCode(keys["code"]); ok {
		e.Code = &code
	}
	if keys["reply"] != nil {
		e.Reply = c.Method.NewReply()
		csiyaml.Fill(e.Reply, keys["reply"])
	}
	return e
}

// readPart reads text that another must hold.
func readPart(n *yamldoc.Node) string {
	text, ok := n.Text()
	if ok && text == "" {
		n.Problem("is empty, and every text holds that; write some of the words expected")
	}
	return text
}

// readList returns nil only for a key that is absent.
func readList[T any](n *yamldoc.Node, read func(*yamldoc.Node) T) []T {
	if n == nil {
		return nil
	}
	if !n.IsSet() {
		n.Problem("has no value; write [] for none, or remove it")
	}
	list := []T{}
	for _, item := range n.Items() {
		list = append(list, read(item))
	}
	return list
}

func wordOf(noun string, valid ...string) func(*yamldoc.Node) string {
	return func(n *yamldoc.Node) string {
		word, _ := n.Word(noun, valid...)
		return word
	}
}

// readRequest starts from the caller's request, so that an edit which the case
// does not name fails it.
func (c *Case) readRequest(n *yamldoc.Node) Sent {
	named := n.Get("call")
	if !n.IsMapping() && !isWord(n, "unchanged") {
		named = n
		if text, ok := n.Text(); !ok {
			return Sent{}
		} else if _, near := yamldoc.Nearest(text, method.Names()); !near {
			n.Problem("%s is not a request; write unchanged, a method's name, or the fields that differ from the caller's", yamldoc.Quote(text))
			return Sent{}
		}
	}
	m := cmp.Or(c.readSent(named), c.Method)
	s := Sent{Method: m, Request: csiyaml.Request(m, c.Request)}
	if m != c.Method && m.SetsUp() {
		s.Request = csiyaml.Request(m, c.Facts.LastRequest)
	}
	if n.IsMapping() {
		csiyaml.Fill(s.Request, n, "call")
	}
	return s
}

func readSchedule(n *yamldoc.Node) *policy.Schedule {
	if n == nil {
		return nil
	}
	keys := n.Fields("outlive", "priority", "queues", "awaitDevice", "keepReply", "pageSize", "delay")
	s := &policy.Schedule{OutliveMs: durationOr(keys["outlive"], 0).Milliseconds(), Priority: readInt32(keys["priority"])}
	s.AwaitDevice, s.PageBytes = textOr(keys["awaitDevice"], ""), readSize(keys["pageSize"])
	s.KeepReplyMs, s.DelayMs = durationOr(keys["keepReply"], 0).Milliseconds(), durationOr(keys["delay"], 0).Milliseconds()
	for _, item := range keys["queues"].Items() {
		keys := item.Fields("key", "concurrency", "reserved", "perSecond", "slot")
		q := &policy.Queue{Key: textOr(keys["key"], ""), Concurrency: readInt32(keys["concurrency"]), Reserved: readInt32(keys["reserved"])}
		q.PerSecond, _ = keys["perSecond"].Number()
		q.SlotMs = durationOr(keys["slot"], 0).Milliseconds()
		s.Queues = append(s.Queues, q)
	}
	return s
}

func readPause(n *yamldoc.Node) *policy.Pause {
	if n == nil {
		return nil
	}
	keys := n.Fields("key", "for")
	return &policy.Pause{Key: textOr(keys["key"], ""), ForMs: durationOr(keys["for"], 0).Milliseconds()}
}

func readInt32(n *yamldoc.Node) int32 {
	value, _ := n.Int()
	if value < math.MinInt32 || value > math.MaxInt32 {
		n.Problem("is too large; write a number up to %d", math.MaxInt32)
		return 0
	}
	return int32(value)
}
