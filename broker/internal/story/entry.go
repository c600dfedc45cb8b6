package story

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/plain"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/plugins/policy"
)

// Place is where a call acts on its volume.
type Place struct {
	Node        string `json:"nodeId,omitempty"`
	StagingPath string `json:"stagingPath,omitempty"`
	Target      string `json:"targetPath,omitempty"`
	PodUID      string `json:"podUid,omitempty"`
}

func placeOf(c trace.Call) Place {
	return Place{
		Node: plain.Clip(c.Node, maxName), StagingPath: plain.Clip(c.StagingPath, maxName),
		Target: plain.Clip(c.Target, maxName), PodUID: plain.Clip(c.PodUID, maxName),
	}
}

// Name is the target, the staging path or the node, whichever the call is
// about. A call and its opposite have the same.
func (p Place) Name() string {
	switch {
	case p.Target != "":
		return p.Target
	case p.StagingPath != "":
		return p.StagingPath
	default:
		return p.Node
	}
}

func (p Place) size() int { return len(p.Node) + len(p.StagingPath) + len(p.Target) + len(p.PodUID) }

// Entry is one operation, or several that went the same way. Its texts are
// those of the latest.
type Entry struct {
	Method string `json:"method"`
	Place
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	Count int       `json:"count"`
	// Code and Message are what the caller was told.
	Code        string  `json:"code"`
	Message     string  `json:"message,omitempty"`
	TookSeconds float64 `json:"tookSeconds"`
	Steps       []Step  `json:"steps,omitempty"`
}

// Routine reports whether the calls succeeded with no policy and no guard
// having a hand in them.
func (e Entry) Routine() bool {
	return e.Code == policy.Code_OK.String() && !slices.ContainsFunc(e.Steps, func(s Step) bool { return !s.Routine(e) })
}

func (e Entry) repeats(other Entry) bool {
	return e.Method == other.Method && e.Place == other.Place && e.Code == other.Code &&
		alike(e.Message, other.Message) && slices.EqualFunc(e.Steps, other.Steps, Step.repeats)
}

func (e Entry) size() int {
	const entryOverhead, stepOverhead = 256, 192
	size := entryOverhead + e.Place.size() + len(e.Message) + stepOverhead*cap(e.Steps)
	for _, s := range e.Steps {
		size += len(s.Text)
	}
	return size
}

// Step is a trace.Step, with its repeats within the operation folded.
type Step struct {
	Kind      trace.Kind `json:"kind"`
	Action    string     `json:"action,omitempty"`
	Policy    string     `json:"policy,omitempty"`
	Observed  bool       `json:"observed,omitempty"`
	Guarantee string     `json:"guarantee,omitempty"`
	// Method is set where it is not the operation's own, as for an undo.
	Method   string `json:"method,omitempty"`
	Instance string `json:"instance,omitempty"`
	Delivery string `json:"delivery,omitempty"`
	Code     string `json:"code,omitempty"`
	// Text is the reason, or the driver's message.
	Text  string `json:"text,omitempty"`
	Count int    `json:"count"`
}

func stepOf(s trace.Step, method string) Step {
	step := Step{Kind: s.Kind, Action: s.Action, Policy: s.Policy, Observed: s.Observed, Guarantee: s.Guarantee, Instance: s.Instance, Count: 1}
	text := s.Reason
	if s.Kind == trace.Sent || s.Kind == trace.Hid {
		step.Code, text = s.Code.String(), s.Message
	}
	if s.Kind == trace.Sent {
		step.Delivery = s.Delivery.String()
	}
	if s.Method != method {
		step.Method = s.Method
	}
	step.Text = plain.Clip(text, maxText)
	return step
}

// Routine reports whether the step adds nothing to its entry: it is the one
// attempt, with the outcome that the caller heard, or a mere scheduling.
func (s Step) Routine(of Entry) bool {
	if s.Kind == trace.Sent {
		return s.Method == "" && s.Count == 1 && s.Delivery == policy.Delivery_ANSWERED.String() && s.Code == of.Code && s.Text == of.Message
	}
	return s.Kind == trace.Decided && s.Action == "schedule"
}

func (s Step) repeats(other Step) bool {
	mine, theirs := s.Text, other.Text
	s.Text, s.Count, s.Instance = other.Text, other.Count, other.Instance
	return s == other && alike(mine, theirs)
}

// addStep keeps the beginning and the end of an operation with many steps.
func addStep(steps []Step, step Step) []Step {
	if i := slices.IndexFunc(steps, step.repeats); i >= 0 {
		step.Count += steps[i].Count
		steps[i] = step
		return steps
	}
	if len(steps) == maxSteps {
		steps = slices.Delete(steps, maxSteps/2, maxSteps/2+1)
	}
	return append(steps, step)
}

// alike reports whether two texts differ only in words that hold a digit, such
// as times, delays and request IDs.
func alike(a, b string) bool {
	const digits = "0123456789"
	return a == b || slices.EqualFunc(strings.Fields(a), strings.Fields(b), func(x, y string) bool {
		return x == y || strings.ContainsAny(x, digits) && strings.ContainsAny(y, digits)
	})
}

// Failure is an error of the driver, or failing that the one the caller got.
type Failure struct {
	Time   time.Time `json:"time"`
	Method string    `json:"method"`
	Place
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (f Failure) size() int {
	const overhead = 160
	return overhead + f.Place.size() + len(f.Message)
}

// query is a volume ID, a pod UID or a path.
type query struct{ text, path string }

func parseQuery(text string) query {
	text = plain.Clip(text, maxName)
	if filepath.IsAbs(text) {
		return query{text: text, path: filepath.Clean(text)}
	}
	return query{text: text}
}

func (q query) names(volume string, p Place) bool {
	is := func(path string) bool { return q.path != "" && filepath.Clean(path) == q.path }
	return q.text == volume || p.PodUID != "" && strings.EqualFold(q.text, p.PodUID) || is(p.Target) || is(p.StagingPath)
}

// concerns reports whether a call belongs in the story of a volume that the
// query has named. A pod's story includes the stage and attach it rests on.
func (q query) concerns(volume string, p Place) bool { return p.Target == "" || q.names(volume, p) }
