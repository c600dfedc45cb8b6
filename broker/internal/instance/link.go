package instance

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/raw"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// replayLimit is how much of a call is kept so that it can be sent again.
const replayLimit = wire.MaxMessage + 1<<10

// link is exactly one connection to an instance. gRPC is never allowed to
// connect again, as the path may by then lead to another instance.
type link struct {
	client *grpc.ClientConn
	conn   net.Conn
	// ctx ends when the link is spent: it takes no new calls, but running ones go on.
	ctx   context.Context //nolint:containedctx // the link's own lifetime
	spend context.CancelFunc
	calls sync.WaitGroup
	// about is guarded by Set.mu once the link is an instance's.
	about *description
}

// newLink owns conn, and calls closed once, when conn closes.
func newLink(ctx context.Context, conn net.Conn, closed func()) (*link, error) {
	l := &link{}
	l.ctx, l.spend = context.WithCancel(ctx)
	l.conn = &watchedConn{Conn: conn, closed: sync.OnceFunc(func() {
		l.spend()
		closed()
	})}
	var dialled atomic.Bool
	client, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if dialled.Swap(true) {
				l.spend()
				return nil, errors.New("the instance is closing its connection")
			}
			return l.conn, nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithAuthority("localhost"),
		grpc.WithUserAgent("csiward"),
		grpc.WithIdleTimeout(0),
		grpc.WithStatsHandler(witness{}),
		grpc.WithStaticStreamWindowSize(raw.Window),
		grpc.WithStaticConnWindowSize(raw.Window),
		grpc.WithDefaultCallOptions(
			grpc.ForceCodecV2(raw.Codec{}),
			grpc.MaxCallRecvMsgSize(wire.MaxMessage),
			// Only by retrying a call does gRPC show that it was never processed.
			grpc.MaxRetryRPCBufferSize(replayLimit),
		),
	)
	if err != nil {
		return nil, errors.Join(err, l.conn.Close())
	}
	l.client = client
	return l, nil
}

func (l *link) usable() bool { return l.ctx.Err() == nil }

// awaitSpent returns on GOAWAY or when the connection ends.
func (l *link) awaitSpent() {
	l.client.WaitForStateChange(l.ctx, connectivity.Ready)
	l.spend()
}

// closeWhenIdle closes the link when its calls have ended, or ctx has.
func (l *link) closeWhenIdle(ctx context.Context) {
	idle := make(chan struct{})
	go func() {
		defer close(idle)
		l.calls.Wait()
	}()
	select {
	case <-idle:
	case <-ctx.Done():
	}
	_ = l.client.Close()
	_ = l.conn.Close()
}

// call sends one unary call with the deadline and incoming metadata of ctx.
func (l *link) call(ctx context.Context, m *method.Method, body []byte) wire.Result {
	if len(body) > wire.MaxMessage {
		return wire.Result{Status: raw.TooLarge("the request"), Delivery: policy.Delivery_UNSENT}
	}
	var (
		reply           raw.Message
		header, trailer metadata.MD
	)
	outgoing, subtype, seen := prepare(ctx)
	err := l.client.Invoke(outgoing, m.Path, &raw.Message{Body: body}, &reply, subtype, grpc.Header(&header), grpc.Trailer(&trailer))
	result := seen.judge(ctx, err)
	if result.Delivery == policy.Delivery_ANSWERED {
		result.Header, result.Trailer = raw.Strip(header), raw.Strip(trailer)
	}
	if result.OK() {
		result.Body = reply.Body
	}
	return result
}

// prepare turns the context of an incoming call into that of an outgoing one.
func prepare(ctx context.Context) (outgoing context.Context, subtype grpc.CallOption, seen *evidence) {
	md, _ := metadata.FromIncomingContext(ctx) // a copy
	subtype, seen = grpc.CallContentSubtype(raw.Subtype(md)), &evidence{}
	return metadata.NewOutgoingContext(context.WithValue(ctx, evidenceKey{}, seen), raw.Strip(md)), subtype, seen
}

type watchedConn struct {
	net.Conn
	closed func()
}

func (c *watchedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
