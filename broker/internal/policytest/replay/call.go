package replay

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	y "github.com/csiward/csiward/broker/internal/policytest/csiyaml"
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

// sequence is what the earlier calls of a case have settled.
type sequence struct {
	// last is when the call before began; zero for the first.
	last time.Time
	// secrets has, for each method, the different secrets that it came with.
	secrets map[*method.Method][]string
	// stage is the latest stage that succeeded, which a restage repeats.
	stage proto.Message
	// places are those that the calls were about, and died is set once the driver has.
	places map[journal.Key]bool
	died   bool
}

func (s *sequence) writeCall(c tape.Call) *yaml.Node {
	n, mask := y.Mapping(), s.maskFor(c)
	request := decode(c.Method.NewRequest(), c.Request, mask)
	y.Set(n, "call", y.Plain(c.Method.Name))
	times, every := min(c.Times, maxTimes), c.Last.Sub(c.Began)/time.Duration(max(c.Times-1, 1))
	c.Began = c.Began.Add(every * time.Duration(c.Times-times))
	if !s.last.IsZero() {
		y.Set(n, "after", duration(c.Began.Sub(s.last)))
	}
	if times > 1 {
		y.Set(n, "times", number(int64(times)))
		y.Set(n, "every", duration(every))
	}
	y.Set(n, "deadline", cmp.Or(duration(c.Deadline), y.Plain("0s")))
	y.Set(n, "bypassed", texts(c.Bypassed))
	y.Set(n, "bypassAll", flag(c.BypassAll))
	y.Set(n, "request", filled(y.Write(request, y.Request(c.Method, nil))))
	y.Set(n, "facts", filled(s.writeFacts(c)))
	if len(c.RPCs) > 0 {
		y.Set(n, "answers", listOf(c.RPCs, func(rpc tape.RPC) *yaml.Node { return s.writeAnswer(c.Method, rpc) }))
	}
	y.Set(n, "expect", s.writeExpect(c, request, mask))
	if s.last = c.Last; c.Method.Name == policy.NodeStageVolume && c.Succeeded {
		s.stage = request
	}
	return n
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

// code is Unknown for a number that gRPC does not define.
func code(c policy.Code) *yaml.Node {
	if _, known := policy.Code_name[int32(c)]; !known {
		c = policy.Code_UNKNOWN
	}
	return y.Plain(c.String())
}

func (s *sequence) writeAnswer(to *method.Method, rpc tape.RPC) *yaml.Node {
	n := y.Mapping()
	if rpc.Method != to {
		y.Set(n, "to", y.Plain(rpc.Method.Name))
	}
	y.Set(n, "code", code(rpc.Code))
	y.Set(n, "message", text(rpc.Message))
	switch {
	case rpc.Died:
		y.Set(n, "delivery", y.Plain("died"))
	case rpc.Delivery == policy.Delivery_LOST, rpc.Delivery == policy.Delivery_UNSENT:
		y.Set(n, "delivery", y.Plain(strings.ToLower(rpc.Delivery.String())))
	case rpc.Code == policy.Code_OK && rpc.Method.NewReply().ProtoReflect().Descriptor().Fields().Len() > 0:
		y.Set(n, "reply", writeReply(rpc.Method, rpc.Reply))
	}
	if rpc.Took >= slowAnswer {
		y.Set(n, "took", duration(rpc.Took))
	}
	s.died = s.died || rpc.Died
	y.Set(n, "allDeaths", s.writeDeaths(rpc.Deaths))
	y.Set(n, "callerLeaves", flag(rpc.CallerLeft))
	y.Set(n, "leaves", writePlace(rpc.Leaves))
	if disk := new(policy.Disk); len(rpc.Disk) > 0 && disk.UnmarshalVT(rpc.Disk) == nil {
		y.Set(n, "disk", writeDisk(disk))
	}
	return n
}

func writeReply(m *method.Method, body []byte) *yaml.Node {
	return y.Write(decode(m.NewReply(), body, redact.Mask), m.NewReply())
}

func (s *sequence) writeExpect(c tape.Call, request proto.Message, mask string) *yaml.Node {
	n := y.Mapping()
	y.Set(n, "decisions", oneLine(listOf(c.Decisions, func(d tape.Decision) *yaml.Node {
		decision := y.Mapping()
		y.Set(decision, d.Policy, y.Plain(d.Action))
		return decision
	})))
	y.Set(n, "refused", texts(c.Refused))
	if cause, _, _ := strings.Cut(c.Broken, ":"); cause != "" {
		y.Set(n, "broken", text(cause))
	}
	received := slices.DeleteFunc(slices.Clone(c.RPCs), func(rpc tape.RPC) bool { return rpc.Delivery == policy.Delivery_UNSENT })
	y.Set(n, "requests", listOf(received, func(rpc tape.RPC) *yaml.Node { return s.writeRequest(c.Method, request, rpc, mask) }))
	heard := code(c.Code)
	if c.Message != "" {
		// The text is not expected, since it may hold a time or a delay.
		heard.LineComment = printable.Clip(printable.Line(c.Message), shownText)
	}
	y.Set(n, "code", heard)
	if len(c.Reply) > 0 {
		y.Set(n, "reply", writeReply(c.Method, c.Reply))
	}
	return n
}

func (s *sequence) writeRequest(m *method.Method, request proto.Message, rpc tape.RPC, mask string) *yaml.Node {
	sent := request
	switch {
	case rpc.Method != m && (rpc.Method.Teardown() || s.stage == nil):
		return y.Plain(rpc.Method.Name)
	case rpc.Method != m:
		sent = decode(rpc.Method.NewRequest(), rpc.Request, redact.Mask)
	case rpc.Request != nil:
		sent = decode(m.NewRequest(), rpc.Request, mask)
	}
	n := y.Write(sent, y.Request(rpc.Method, request))
	if rpc.Method != m {
		y.Set(n, "call", y.Plain(rpc.Method.Name))
	}
	return cmp.Or(filled(n), y.Plain("unchanged"))
}
