package cases

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/plugins/policy"
)

// Answer is how the driver ends one request.
type Answer struct {
	To       *method.Method
	Delivery Delivery
	Code     policy.Code
	Message  string
	// Reply and Leaves are nil for what a working driver would give.
	Reply  proto.Message
	Leaves *PathState
	// Disk, if set, takes the place of the case's own.
	Disk *policy.Disk
	// Shown is as in [Facts], from this answer on.
	Shown policy.Facts
	// Took is how long the driver takes, and CallerLeaves is set if the caller gives up meanwhile.
	Took         time.Duration
	CallerLeaves bool
}

// Delivery is whether a request and its answer arrive.
type Delivery string

// The deliveries. After Lost the instance lives, and may still be working.
const (
	Answered Delivery = "answered"
	Lost     Delivery = "lost"
	Died     Delivery = "died"
	Unsent   Delivery = "unsent"
)

var delivery = form[Delivery]{choice("delivery", Answered, Lost, Died, Unsent).read, func(d Delivery) *yaml.Node {
	if d == Answered {
		return nil
	}
	return csiyaml.Plain(string(d))
}}

func (c *Case) answerKeys(a *Answer) []key {
	return slices.Concat([]key{
		declare("to", &a.To, c.sent()), declare("code", &a.Code, code()), declare("message", &a.Message, text),
		declare("delivery", &a.Delivery, delivery),
		declare("reply", &a.Reply, reply(&a.To)), declare("took", &a.Took, duration),
	}, shownKeys(&a.Shown), []key{
		declare("callerLeaves", &a.CallerLeaves, flag), declare("leaves", &a.Leaves, pathState), declare("disk", &a.Disk, disk),
	})
}

// answer is a mapping, or only a code or a delivery.
func (c *Case) answer() form[Answer] {
	return form[Answer]{func(n *yamldoc.Node) (a Answer, ok bool) {
		if a.To, a.Delivery = c.Method, Answered; n.IsMapping() {
			c.readAnswer(&a, n)
			return a, true
		}
		for _, word := range []Delivery{Lost, Died, Unsent} {
			if n.IsWord(string(word)) {
				return Answer{To: c.Method, Delivery: word, Code: policy.Code_UNAVAILABLE}, true
			}
		}
		a.Code, ok = code(string(Lost), string(Died), string(Unsent)).read(n)
		return a, ok
	}, func(a Answer) *yaml.Node { return writeKeys(c.answerKeys(&a)) }}
}

func (c *Case) readAnswer(a *Answer, n *yamldoc.Node) {
	const unread policy.Code = -1
	a.Code = unread
	found := readKeys(n, c.answerKeys(a))
	if found["code"] == nil {
		if a.Code = policy.Code_OK; a.Delivery != Answered {
			a.Code = policy.Code_UNAVAILABLE
		}
	}
	_, diskField := facts.Find("Facts.disk")
	switch {
	case a.Code == unread: // it has its own problem
	case a.Code == policy.Code_OK && a.Delivery != Answered:
		found["code"].Problem("a call that is never answered cannot be OK; remove the code or the delivery")
	case a.Code == policy.Code_OK && a.Message != "":
		found["message"].Problem("only an error has a message; add its code")
	case a.Code != policy.Code_OK && a.Reply != nil:
		found["reply"].Problem("an error has no reply; remove it, or write code: OK")
	case a.Leaves != nil && (!atPaths.Has(a.To) || a.Delivery == Unsent):
		found["leaves"].Problem("only a stage, a publish or their opposites leave something, once sent; remove it")
	case a.Disk != nil && !diskField.Calls.Has(a.To):
		found["disk"].Problem("only %s shows a disk; remove it", diskField.Calls.Words)
	}
}

// sent is a method that the core can send for the case's call. The call's own is left out.
func (c *Case) sent() form[*method.Method] {
	return form[*method.Method]{func(n *yamldoc.Node) (*method.Method, bool) {
		switch m := readMethod(n); {
		case m == nil, m == c.Method, mounting.Has(c.Method) && m == c.Method.Opposite,
			c.Method.Name == policy.NodePublishVolume && m.Name == policy.NodeStageVolume:
			return m, m != nil
		default:
			n.Problem("the broker never sends %s for a %s; name the call itself, its undo or its stage", m.Name, c.Method.Name)
			return nil, false
		}
	}, func(m *method.Method) *yaml.Node {
		if m == c.Method {
			return nil
		}
		return methodName.write(m.Name)
	}}
}
