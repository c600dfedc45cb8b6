package operation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/guard"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/turn"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// Limits on a text, in bytes: in the trace or in our part of an error, and in an event.
const (
	maxText      = 4 << 10
	maxEventText = 64 << 10
)

const ownPrefix = "csiward: "

// ownError is an error for a call that the driver did not get.
func ownError(code policy.Code, message string) wire.Result {
	return withMessage(wire.Result{Delivery: policy.Delivery_UNSENT}, code, ownPrefix+message)
}

// unsent is the result of a wait that ended in err.
func unsent(err error) wire.Result {
	switch {
	case errors.Is(err, turn.ErrContested):
		return ownError(policy.Code_ABORTED, err.Error())
	case errors.Is(err, context.Canceled):
		return ownError(policy.Code_CANCELLED, "the call was cancelled before it was sent to the driver")
	case errors.Is(err, context.DeadlineExceeded):
		return ownError(policy.Code_DEADLINE_EXCEEDED, "the deadline passed before the call was sent to the driver")
	default:
		return wire.Result{Status: status.Convert(err), Delivery: policy.Delivery_UNSENT}
	}
}

// withMessage keeps the result's metadata and status details.
func withMessage(result wire.Result, code policy.Code, message string) wire.Result {
	changed := status.New(codes.Code(code), strings.ToValidUTF8(message, "\uFFFD")).Proto() //nolint:gosec // both are gRPC codes
	changed.Details = result.Status.Proto().GetDetails()
	result.Body, result.Status = nil, status.FromProto(changed)
	return result
}

// rewrite changes an outcome, and keeps its code and text in the message (G3).
func (o *operation) rewrite(result wire.Result, code policy.Code, why string) wire.Result {
	was := "the driver answered OK"
	switch message := result.Status.Message(); {
	case result.OK():
	case result.Delivery == policy.Delivery_ANSWERED && !strings.HasPrefix(message, ownPrefix):
		was = "the driver answered " + o.describeError(result)
	default:
		was = result.Status.Code().String() + ": " + o.Secrets.Scrub(strings.TrimPrefix(message, ownPrefix))
	}
	return withMessage(result, code, ownPrefix+why+"; "+was)
}

func (o *operation) describeError(result wire.Result) string {
	return result.Status.Code().String() + ": " + o.Secrets.Scrub(result.Status.Message())
}

func (o *operation) policyText(l *chain.Link, d *policy.Decision, e *policy.Error) string {
	text := e.Message
	if text == "" {
		text = d.Reason
	}
	return fmt.Sprintf("policy %q: %s", l.Name, o.scrub(text))
}

func (o *operation) brokenText(l *chain.Link, err error) string {
	return fmt.Sprintf("policy %q is broken, and its onError is reject: %s", l.Name, o.scrub(err.Error()))
}

// scrub makes a driver's or a module's text fit for the trace (G8).
func (o *operation) scrub(text string) string { return clip(o.Secrets.Scrub(text)) }

func clip(text string) string { return clipTo(text, maxText) }

func forModule(text string) string { return clipTo(text, maxEventText) }

func clipTo(text string, size int) string {
	if len(text) > size {
		text = text[:size] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// allowed reports whether the guard allowed a part of a decision, and traces its refusal.
func (o *operation) allowed(l *chain.Link, action string, refusal *guard.Refusal) bool {
	if refusal != nil {
		o.refused(l.Name, action, refusal)
	}
	return refusal == nil
}

func (o *operation) refused(policyName, action string, refusal *guard.Refusal) {
	o.traced.Step(trace.Step{Kind: trace.Refused, Policy: policyName, Action: action, Guarantee: refusal.Guarantee, Reason: o.scrub(refusal.Reason)})
}

func (o *operation) enforced(action, guarantee, reason string) {
	o.traced.Step(trace.Step{Kind: trace.Enforced, Action: action, Guarantee: guarantee, Reason: o.scrub(reason)})
}

func (o *operation) traceSent(purpose string, m *method.Method, instance wire.InstanceID, result wire.Result, began time.Time) {
	o.traced.Step(trace.Step{
		Kind: trace.Sent, Action: purpose, Method: m.Name, Instance: string(instance), Delivery: result.Delivery,
		Code: result.Code(), Message: o.scrub(result.Status.Message()), Took: time.Since(began),
	})
}
