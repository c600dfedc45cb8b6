package instance

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// evidence is what the transport saw of one call. A status alone cannot say who
// made it: gRPC's own errors look like the driver's.
type evidence struct {
	sent, trailers atomic.Bool
	// These may be read once trailers is set. gRPC copies them for the stats handler
	// in any case, and would copy them again for a call that asks for them.
	header, trailer metadata.MD
}

type evidenceKey struct{}

// result says how a call ended, given gRPC's error for it.
func (e *evidence) result(ctx context.Context, err error) wire.Result {
	if err == nil && e.trailers.Load() {
		return e.answered(nil)
	}
	st, over := status.Convert(err), ended(ctx)
	if isOversizedReply(st) {
		return wire.Result{Status: wire.TooLarge("the driver's reply"), Delivery: policy.Delivery_LOST}
	}
	// A driver that only echoes our cancellation may still be working, so that is no answer.
	echo := over != codes.OK && (st.Code() == codes.Canceled || st.Code() == codes.DeadlineExceeded)
	if e.trailers.Load() && !echo {
		return e.answered(st)
	}
	if !e.sent.Load() || isRefusedStream(st) {
		return failure(ctx, policy.Delivery_UNSENT, "the call did not reach the driver: "+st.Message())
	}
	return failure(ctx, policy.Delivery_LOST, "the driver got the call, did not answer and may still be working on it: "+st.Message())
}

func (e *evidence) answered(st *status.Status) wire.Result {
	return wire.Result{Status: st, Delivery: policy.Delivery_ANSWERED, Header: wire.Strip(e.header), Trailer: wire.Strip(e.trailer)}
}

// isOversizedReply tells our limit from a driver's limit on requests, which has
// the same words and another number.
func isOversizedReply(st *status.Status) bool {
	limit := " " + strconv.Itoa(wire.MaxMessage)
	return st.Code() == codes.ResourceExhausted && strings.HasPrefix(st.Message(), "grpc: ") &&
		strings.HasSuffix(strings.TrimSuffix(st.Message(), ")"), limit)
}

// isRefusedStream catches a second refusal, which gRPC does not retry.
func isRefusedStream(st *status.Status) bool {
	return st.Code() == codes.Unavailable && st.Message() == "stream terminated by RST_STREAM with error code: REFUSED_STREAM"
}

// failure is an error of the broker's own: UNAVAILABLE, or the code of ctx.
func failure(ctx context.Context, delivery policy.Delivery, text string) wire.Result {
	code := ended(ctx)
	if code == codes.OK {
		code = codes.Unavailable
	}
	return wire.Result{Status: status.New(code, "csiward: "+text), Delivery: delivery}
}

// ended returns why ctx is over, or OK. The driver can notice a deadline before
// the context's own timer has fired.
func ended(ctx context.Context) codes.Code {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return codes.DeadlineExceeded
	}
	return status.FromContextError(ctx.Err()).Code()
}

// statsHandler is the stats.Handler that gathers each call's evidence.
type statsHandler struct{}

func (statsHandler) HandleRPC(ctx context.Context, event stats.RPCStats) {
	seen, ok := ctx.Value(evidenceKey{}).(*evidence)
	if !ok || seen.trailers.Load() {
		return
	}
	switch event := event.(type) {
	case *stats.Begin:
		// gRPC retries transparently only what the server provably never processed.
		if event.IsTransparentRetryAttempt {
			seen.sent.Store(false)
		}
	case *stats.OutHeader:
		seen.sent.Store(true)
	case *stats.InHeader:
		seen.header = event.Header
	case *stats.InTrailer:
		seen.trailer = event.Trailer
		seen.trailers.Store(true)
	}
}

func (statsHandler) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (statsHandler) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (statsHandler) HandleConn(context.Context, stats.ConnStats)                       {}
