package instance

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// perMessage is counted for each kept message, so that empty ones are bounded too.
const perMessage = 64

var errRequestTooLarge = errors.New("request too large")

// Stream relays a call of any shape, whose messages are *wire.Message, to the
// newest instance. It tries another instance only if none has processed the
// call, and returns nil only if the driver ended the stream with OK.
func (s *Set) Stream(fullMethod string, ss grpc.ServerStream) error {
	ctx, cancel := context.WithCancelCause(ss.Context())
	defer cancel(nil)
	r := &relay{method: fullMethod, caller: ss, requests: make(chan []byte)}
	go r.receive(ctx, cancel) // can only be interrupted by returning

	result := s.deliver(ctx, r)
	if !result.OK() && errors.Is(context.Cause(ctx), errRequestTooLarge) {
		return wire.TooLarge("the request").Err()
	}
	return result.Status.Err()
}

func (s *Set) deliver(ctx context.Context, r *relay) wire.Result {
	for limit := s.waitLimit(); ; {
		var in *instance
		if !s.await(ctx, limit, func() bool { in = s.newest(); return in != nil }) {
			return s.unavailable(ctx, nil)
		}
		result := s.send(ctx, in, false, func(ctx context.Context, c *connection) wire.Result {
			return c.carry(func(client *grpc.ClientConn) wire.Result { return r.attempt(ctx, client) })
		})
		if s.noteRead(in, result); result.Delivery != policy.Delivery_UNSENT || r.dropped || ended(ctx) != codes.OK || time.Now().After(limit) {
			return result
		}
	}
}

// relay is one stream between a caller and, in turn, each instance tried.
type relay struct {
	method string
	caller grpc.ServerStream
	// requests is closed only if the caller finished sending.
	requests chan []byte
	// begun is set once the driver has responded, after which nothing is resent.
	begun atomic.Bool

	// kept are the requests so far, unless dropped. One sender at a time owns these.
	kept     [][]byte
	keptSize int
	dropped  bool
}

func (r *relay) receive(ctx context.Context, abort context.CancelCauseFunc) {
	for {
		var request wire.Message
		switch err := r.caller.RecvMsg(&request); {
		case errors.Is(err, io.EOF):
			close(r.requests)
			return
		case err != nil:
			abort(err)
			return
		case request.TooLarge:
			abort(errRequestTooLarge)
			return
		}
		select {
		case r.requests <- request.Body:
		case <-ctx.Done():
			return
		}
	}
}

func (r *relay) attempt(ctx context.Context, client *grpc.ClientConn) wire.Result {
	outgoing, subtype, seen := prepare(ctx)
	outgoing, cancel := context.WithCancel(outgoing)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer cancel()

	driver, err := client.NewStream(outgoing, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, r.method, subtype)
	if err != nil {
		return seen.result(ctx, err)
	}
	sender.Go(func() { r.sendRequests(outgoing, driver) })
	result := seen.result(ctx, r.sendReplies(driver))
	r.caller.SetTrailer(result.Trailer)
	return result
}

// sendRequests leaves its errors to sendReplies, which gets the stream's status.
func (r *relay) sendRequests(ctx context.Context, driver grpc.ClientStream) {
	for _, body := range r.kept {
		if driver.SendMsg(&wire.Message{Body: body}) != nil {
			return
		}
	}
	for {
		select {
		case <-ctx.Done():
			return
		case body, more := <-r.requests:
			if !more {
				_ = driver.CloseSend()
				return
			}
			r.keep(body)
			if driver.SendMsg(&wire.Message{Body: body}) != nil {
				return
			}
		}
	}
}

func (r *relay) keep(body []byte) {
	if r.dropped {
		return
	}
	r.kept, r.keptSize = append(r.kept, body), r.keptSize+len(body)+perMessage
	if r.begun.Load() || r.keptSize > replayLimit {
		r.kept, r.dropped = nil, true
	}
}

// sendReplies returns nil only if the driver ended the stream with OK.
func (r *relay) sendReplies(driver grpc.ClientStream) error {
	if header, _ := driver.Header(); header != nil { // otherwise RecvMsg has the status
		r.begun.Store(true)
		if err := r.caller.SendHeader(wire.Strip(header)); err != nil {
			return callerGone(err)
		}
	}
	for {
		var reply wire.Message
		if err := driver.RecvMsg(&reply); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := r.caller.SendMsg(&reply); err != nil {
			return callerGone(err)
		}
	}
}

func callerGone(err error) error {
	return status.Errorf(codes.Canceled, "the caller stopped receiving: %v", err)
}
