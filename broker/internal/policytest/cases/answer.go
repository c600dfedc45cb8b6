package cases

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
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
	// AllDeaths is as in [Facts], from this answer on.
	AllDeaths []*policy.Death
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

func (c *Case) readAnswer(n *yamldoc.Node) Answer {
	a := Answer{To: c.Method, Delivery: Answered}
	if !n.IsMapping() {
		for _, delivery := range []Delivery{Lost, Died, Unsent} {
			if isWord(n, string(delivery)) {
				return Answer{To: c.Method, Delivery: delivery, Code: policy.Code_UNAVAILABLE}
			}
		}
		a.Code, _ = readCode(n, string(Lost), string(Died), string(Unsent))
		return a
	}
	keys := n.Fields("to", "code", "message", "delivery", "reply", "leaves", "disk", "allDeaths", "took", "callerLeaves")
	if to := c.readSent(keys["to"]); to != nil {
		a.To = to
	}
	if word, ok := keys["delivery"].Word("delivery", string(Answered), string(Lost), string(Died), string(Unsent)); ok && word != string(Answered) {
		a.Delivery, a.Code = Delivery(word), policy.Code_UNAVAILABLE
	}
	code, known := readCode(keys["code"])
	if known {
		a.Code = code
	}
	a.Message, a.Leaves = textOr(keys["message"], ""), readPathState(keys["leaves"])
	a.Disk, a.AllDeaths = readDisk(keys["disk"]), readAllDeaths(keys["allDeaths"])
	a.Took, a.CallerLeaves = durationOr(keys["took"], 0), boolOr(keys["callerLeaves"], false)
	if keys["reply"] != nil {
		a.Reply = a.To.NewReply()
		csiyaml.Fill(a.Reply, keys["reply"])
	}
	if known || keys["code"] == nil {
		a.check(keys)
	}
	return a
}

func (a Answer) check(keys map[string]*yamldoc.Node) {
	switch {
	case a.Code == policy.Code_OK && a.Delivery != Answered:
		keys["code"].Problem("a call that is never answered cannot be OK; remove the code or the delivery")
	case a.Code == policy.Code_OK && a.Message != "":
		keys["message"].Problem("only an error has a message; add its code")
	case a.Code != policy.Code_OK && a.Reply != nil:
		keys["reply"].Problem("an error has no reply; remove it, or write code: OK")
	case a.Leaves != nil && (!a.To.Node || a.To.Subject == "" || a.Delivery == Unsent):
		keys["leaves"].Problem("only a stage, a publish or their opposites leave something, once sent; remove it")
	case a.Disk != nil && !showsDisk(a.To):
		keys["disk"].Problem("only a stage, a publish or a node expansion shows a disk; remove it")
	}
}

// readSent reads a method that the core can send for the case's call.
func (c *Case) readSent(n *yamldoc.Node) *method.Method {
	switch m := readMethod(n); {
	case m == nil, m == c.Method, c.Method.SetsUp() && c.Method.Node && m == c.Method.Opposite,
		c.Method.Name == policy.NodePublishVolume && m.Name == policy.NodeStageVolume:
		return m
	default:
		n.Problem("the broker never sends %s for a %s; name the call itself, its undo or its stage", m.Name, c.Method.Name)
		return nil
	}
}

// PathState is what is at a path. The fields after State describe a mount; those
// that are not set get the values of a healthy one.
type PathState struct {
	State                      State
	MountPoint, FsType, Device string
	Options, SuperOptions      []string
	MountedElsewhere           bool
	// After is how long after the answer the mount appears.
	After time.Duration
}

// State is the kind of thing that is at a path.
type State string

// The states. Unseen is a path that the broker has no mount evidence for.
const (
	Absent  State = "absent"
	Empty   State = "empty"
	Filled  State = "filled"
	Unseen  State = "unseen"
	Mounted State = "mounted"
	Stale   State = "stale"
	Hung    State = "hung"
	// Dead is a FUSE mount whose daemon is gone.
	Dead       State = "dead"
	DeviceNode State = "deviceNode"
)

func readPathState(n *yamldoc.Node) *PathState {
	if n == nil {
		return nil
	}
	if !n.IsMapping() {
		word, _ := n.Word("state", string(Absent), string(Empty), string(Filled), string(Unseen), string(DeviceNode),
			string(Mounted), string(Stale), string(Dead), string(Hung))
		return &PathState{State: State(word)}
	}
	keys := n.Fields("state", "mountPoint", "fsType", "device", "options", "superOptions", "mountedElsewhere", "after")
	p := &PathState{
		State: Mounted, MountPoint: textOr(keys["mountPoint"], ""), FsType: textOr(keys["fsType"], ""), Device: textOr(keys["device"], ""),
		Options: texts(keys["options"]), SuperOptions: texts(keys["superOptions"]),
		MountedElsewhere: boolOr(keys["mountedElsewhere"], false), After: durationOr(keys["after"], 0),
	}
	if word, ok := keys["state"].Word("state of a mount", string(Mounted), string(Stale), string(Dead), string(Hung)); ok {
		p.State = State(word)
	}
	return p
}
