package operation

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

const listsNodes = "LIST_VOLUMES_PUBLISHED_NODES"

// attachmentLists is what the core knows of the listings that a policy makes from the recorded attachments.
type attachmentLists struct {
	// promised has the connections that were told that listings show nodes, when only a policy's do.
	// The attacher reads capabilities once for its connection, and repeats each attach that a listing lacks.
	// So when that policy is bypassed or taken out, the driver's own list must not reach it.
	promised sync.Map
	first    atomic.Pointer[time.Time]
}

func (m memory) FirstListing() time.Time {
	m.core.attachments.first.CompareAndSwap(nil, new(time.Now()))
	return *m.core.attachments.first.Load()
}

func (c *Core) driverListsNodes() bool {
	return slices.Contains(c.Instances.Driver().GetControllerCapabilities(), listsNodes)
}

// notePromise follows a reply that a policy was asked about.
func (o *operation) notePromise(ctx context.Context, s Setup, result wire.Result) {
	c, m := o.core, o.Method
	if m.Name != policy.ControllerGetCapabilities || !result.OK() || !s.Chain.ListsAttachments() || c.driverListsNodes() ||
		!slices.Contains(call.Reply(m, result.Body).GetCapabilities(), listsNodes) {
		return
	}
	connection := wire.Connection(ctx)
	if _, known := c.attachments.promised.LoadOrStore(connection, true); !known {
		context.AfterFunc(connection, func() { c.attachments.promised.Delete(connection) })
	}
}

// brokenPromise fails a listing that would come without the nodes that its caller was promised.
func (c *Core) brokenPromise(ctx context.Context, s Setup, m *method.Method) (result wire.Result, broken bool) {
	if m.Name != policy.ListVolumes {
		return result, false
	}
	if _, promised := c.attachments.promised.Load(wire.Connection(ctx)); !promised || s.Chain.ListsAttachments() || c.driverListsNodes() {
		return result, false
	}
	result = ownError(policy.Code_UNAVAILABLE, "the policy that listed attachments for this caller does not enforce, and the driver's own list "+
		"would make it repeat every attach; nothing else is affected, and a restart of the attacher ends these listings")
	c.Observer.Begin(trace.Call{Method: m.Name}).End(result.Code(), result.Status.Message())
	return result, true
}
