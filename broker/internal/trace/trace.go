// Package trace is how an operation tells what it does, for logs, metrics and
// explain. All text in it is already free of secrets, but is otherwise the
// caller's, the driver's or a module's own.
package trace

import (
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

// Observer hears of every unary CSI call. It is used concurrently and on every
// call, so it must be cheap and never block.
type Observer interface {
	Begin(c Call) Operation
}

// Call says what an operation is about. Only Method is set for a call that is
// forwarded undecoded.
type Call struct {
	Method string
	// Volume is the volume ID, or the name of a volume being created.
	Volume, Node        string
	StagingPath, Target string
	// PodUID comes from the volume context or from kubelet's target path.
	PodUID string
	// The pod is named only with podInfoOnMount, and the claim only in a
	// CreateVolume from a provisioner with --extra-create-metadata.
	PodNamespace, PodName     string
	ClaimNamespace, ClaimName string
}

// Operation hears of one operation, from one goroutine at a time.
type Operation interface {
	// Enter says what the operation is doing now.
	Enter(s State)
	Step(s Step)
	// End is called once, when the operation ends, which can be after its
	// caller has gone. The code and message are the caller's.
	End(code policy.Code, message string)
}

// State is what a running operation is doing.
type State string

// The states.
const (
	AwaitingTurn   State = "awaiting-turn"
	Deciding       State = "deciding"
	Queued         State = "queued"
	AwaitingDriver State = "awaiting-driver"
	AtDriver       State = "at-driver"
	BackingOff     State = "backing-off"
	Undoing        State = "undoing"
	Joined         State = "joined"
)

// Step is one thing that happened. Its kind says which fields are set.
type Step struct {
	Kind Kind
	// Policy is the configured name. Observed is set if it only observes.
	Policy   string
	Observed bool
	// Action is one of a fixed set of words, fit for a metric label.
	Action string
	// Reason is for people.
	Reason string
	// Guarantee is G1 to G10, or "limit" for the core's caps and retry budget.
	Guarantee string

	Method   string
	Instance string
	Delivery policy.Delivery
	Code     policy.Code
	Message  string
	Took     time.Duration
}

// Kind sorts steps.
type Kind string

// The kinds of step.
const (
	// Sent is an RPC to the driver: Action (attempt, undo, restage or lookup),
	// Method, Instance, Delivery, Code, Message and Took.
	Sent Kind = "sent"
	// Matched says that Policy was asked about this operation; once for each.
	Matched Kind = "matched"
	// Decided is a policy's decision: Policy, Observed, Action and Reason. Its
	// action is its weightiest part. Schedule is routine, not an intervention.
	Decided Kind = "decided"
	// Refused is a part of a decision that the core dropped: Policy, Action,
	// Guarantee and Reason.
	Refused Kind = "refused"
	// Broke is a module failure: Policy, Observed, Action (reject or skip) and Reason.
	Broke Kind = "broke"
	// Enforced is the core acting by itself: Action, Guarantee and Reason.
	Enforced Kind = "enforced"
	// Hid is a driver's error that the caller hears as OK: Policy, Code and Message.
	Hid Kind = "hid"
)
