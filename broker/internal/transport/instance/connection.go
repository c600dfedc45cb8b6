package instance

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// connection is the way to an instance, for as long as its first channel lasts.
//
// A driver may limit the calls on one channel. An abandoned call keeps its place there
// until its handler returns, which the broker cannot see, and at the limit the driver
// stops reading. kubelet never meets that, since it connects anew for each call. So
// calls go on to spare channels before the limit is reached.
type connection struct {
	*channel
	dial  func() (*channel, error)
	calls sync.WaitGroup
	// description is guarded by Set.mu.
	description *description

	mu     sync.Mutex // taken before Set.mu
	spares []*channel
}

// carry runs one call or stream on a channel that has room for it.
func (c *connection) carry(call func(*grpc.ClientConn) wire.Result) (result wire.Result) {
	ch := c.take()
	defer func() { c.release(ch, result.Delivery == policy.Delivery_LOST) }()
	return call(ch.client)
}

// hasRoom needs c.mu.
func (c *connection) hasRoom(ch *channel) bool {
	return ch.usable() && ch.running+ch.abandoned < c.conn.maxCalls.Load()
}

func (c *connection) take() *channel {
	c.mu.Lock()
	defer c.mu.Unlock()
	ch := c.channel
	if c.usable() && !c.hasRoom(ch) {
		ch = c.spare()
	}
	ch.running++
	return ch
}

// spare falls back on the first channel, as for an instance whose socket file has gone. It needs c.mu.
func (c *connection) spare() *channel {
	if i := slices.IndexFunc(c.spares, c.hasRoom); i >= 0 {
		return c.spares[i]
	}
	ch, err := c.dial()
	if err != nil {
		return c.channel
	}
	ch.client.Connect() // even if the call has ended: a stopping driver waits for a connection that says nothing
	c.spares = append(c.spares, ch)
	return ch
}

// release closes the idle spares, but for one that has room.
func (c *connection) release(ch *channel, abandoned bool) {
	c.mu.Lock()
	if ch.running--; abandoned {
		ch.abandoned++
	}
	var idle []*channel
	kept := slices.IndexFunc(c.spares, c.hasRoom)
	for i, spare := range c.spares {
		if i != kept && spare.running == 0 {
			idle = append(idle, spare)
		}
	}
	c.spares = slices.DeleteFunc(c.spares, func(spare *channel) bool { return slices.Contains(idle, spare) })
	c.mu.Unlock()
	for _, spare := range idle {
		go spare.close() // it may wait for a driver that does not read
	}
}

// closeWhenIdle closes the connection when its calls have ended, or ctx has.
func (c *connection) closeWhenIdle(ctx context.Context) {
	ctx, idle := context.WithCancel(ctx)
	go func() {
		defer idle()
		c.calls.Wait()
	}()
	<-ctx.Done()
	c.mu.Lock()
	all := append([]*channel{c.channel}, c.spares...)
	c.spares = nil
	c.mu.Unlock()
	for _, ch := range all {
		ch.close()
	}
}

// call sends one unary call with the deadline and incoming metadata of ctx.
func (c *connection) call(ctx context.Context, m *method.Method, body []byte) wire.Result {
	if len(body) > wire.MaxMessage {
		return wire.Result{Status: wire.TooLarge("the request"), Delivery: policy.Delivery_UNSENT}
	}
	var reply wire.Message
	result := c.carry(func(client *grpc.ClientConn) wire.Result {
		outgoing, subtype, seen := prepare(ctx)
		return seen.result(ctx, client.Invoke(outgoing, m.Path, &wire.Message{Body: body}, &reply, subtype))
	})
	if result.OK() {
		result.Body = reply.Body
	}
	return result
}

// prepare turns the context of an incoming call into that of an outgoing one.
func prepare(ctx context.Context) (outgoing context.Context, subtype grpc.CallOption, seen *evidence) {
	md, _ := metadata.FromIncomingContext(ctx) // a copy
	subtype, seen = grpc.CallContentSubtype(wire.Subtype(md)), &evidence{}
	outgoing = context.WithValue(ctx, evidenceKey{}, seen)
	if md = wire.Strip(md); md != nil {
		outgoing = metadata.NewOutgoingContext(outgoing, md)
	}
	return outgoing, subtype, seen
}
