package operation

import (
	"context"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// addMessageFacts fills in the facts that lie in the event's request and reply.
// A module must ask for them, so that a broker which lacks them refuses it.
func (o *operation) addMessageFacts(e *policy.Event, wanted chain.Facts, result *wire.Result) {
	if wanted.Has(policy.Fact_CAPACITY) {
		e.Request = o.WithCapacity(e.Request)
	}
	if reply := e.GetOutcome().GetReply(); reply != nil && wanted.Has(policy.Fact_TOPOLOGY) {
		reply.Topology = call.Topology(o.Method, result.Body)
	}
}

// withMessages adds what only a policy in this process can read: the redacted CSI messages, and why the PV is unknown.
func (o *operation) withMessages(ctx context.Context, l *chain.Link, q question) context.Context {
	var reply []byte
	if q.facts.result != nil {
		reply = q.facts.result.Body
	}
	wanted, _ := l.Wants(q.at, o.Request.AccessMode)
	return o.WithMessages(ctx, reply, q.facts.volumeFor(l, wanted).unknown)
}
