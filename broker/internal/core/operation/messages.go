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

// withMessages lets rules read the redacted CSI messages.
func (o *operation) withMessages(ctx context.Context, result *wire.Result) context.Context {
	if result == nil {
		return o.WithMessages(ctx, nil)
	}
	return o.WithMessages(ctx, result.Body)
}
