package instance

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	unsent   = policy.Delivery_UNSENT
	answered = policy.Delivery_ANSWERED
	lost     = policy.Delivery_LOST
)

func publish(ctx context.Context, l wire.Reservation, body []byte) wire.Result {
	return l.Call(ctx, method.Find(policy.NodePublishVolume), body)
}

func TestADriversOwnErrorsAreAnswered(t *testing.T) {
	for _, code := range []codes.Code{codes.Unavailable, codes.Canceled, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Internal} {
		t.Run(code.String(), func(t *testing.T) {
			r := newRig(t)
			d := r.driver("a", handlers{policy.NodePublishVolume: fail(code)})
			r.serve(Config{})
			got := publish(r.ctx, r.reservation(wire.Route{}, d), nil)
			wantEnd(t, got, answered, code, "from the driver")
			if got.Header != nil || got.Trailer != nil {
				t.Errorf("transport metadata is left: %v, %v", got.Header, got.Trailer)
			}
		})
	}
}

func TestDeliveryAtTheSizeLimits(t *testing.T) {
	r := newRig(t)
	large := make([]byte, wire.MaxMessage+1)
	d := r.driver("a", handlers{policy.NodePublishVolume: func(ss grpc.ServerStream) error {
		if err := ss.RecvMsg(&wire.Message{}); err != nil {
			return err
		}
		return ss.SendMsg(&wire.Message{Body: large})
	}}, grpc.MaxRecvMsgSize(100))
	r.serve(Config{})
	l := r.reservation(wire.Route{}, d)
	wantEnd(t, publish(r.ctx, l, large[:101]), answered, codes.ResourceExhausted, "101 vs. 100")
	wantEnd(t, publish(r.ctx, l, large), unsent, codes.Unavailable, "64 MiB")
	wantEnd(t, publish(r.ctx, l, nil), lost, codes.Unavailable, "64 MiB")
}

func TestDeliveryWhenTheCallEndsFirst(t *testing.T) {
	r := newRig(t)
	d := r.driver("a", handlers{policy.NodePublishVolume: hang})
	r.serve(Config{})
	l := r.reservation(wire.Route{}, d)

	ctx, cancel := context.WithCancel(r.ctx)
	done := r.begin(ctx, l, d, policy.NodePublishVolume)
	cancel()
	wantEnd(t, <-done, lost, codes.Canceled, "may still be working")
	wantEnd(t, publish(ctx, l, nil), unsent, codes.Canceled, "did not reach")

	done = r.begin(r.ctx, l, d, policy.NodePublishVolume)
	d.Stop()
	wantEnd(t, <-done, lost, codes.Unavailable, "may still be working")
	wantEnd(t, publish(r.ctx, l, nil), unsent, codes.Unavailable, "did not reach")
}

// The order of trailers and the deadline is a race, so it is set here by hand.
func TestJudgeAfterTheDeadline(t *testing.T) {
	ctx, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	var seen evidence
	seen.sent.Store(true)
	seen.trailers.Store(true)
	wantEnd(t, seen.result(ctx, nil), answered, codes.OK, "")
	wantEnd(t, seen.result(ctx, status.Error(codes.Internal, "x")), answered, codes.Internal, "x")
	wantEnd(t, seen.result(ctx, status.Error(codes.DeadlineExceeded, "x")), lost, codes.DeadlineExceeded, "x")
	wantEnd(t, seen.result(ctx, status.Error(codes.Canceled, "x")), lost, codes.DeadlineExceeded, "x")
}

func TestMetadataThatGRPCForbidsDoesNotFailTheCall(t *testing.T) {
	r := newRig(t)
	d := r.driver("a", handlers{policy.NodePublishVolume: func(ss grpc.ServerStream) error {
		return say(strings.Join(metadata.ValueFromIncomingContext(ss.Context(), "good"), ""))(ss)
	}})
	r.serve(Config{})
	ctx := metadata.NewIncomingContext(r.ctx, metadata.Pairs("good", "yes", "bad", "ü", "b@d", "x"))
	wantBody(t, publish(ctx, r.reservation(wire.Route{}, d), nil), "yes")
}

// frameScript answers a stream with bare HTTP/2 frames.
type frameScript func(f *http2.Framer, stream uint32) error

func goAwayBefore(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) }

func resetWith(code http2.ErrCode) frameScript {
	return func(f *http2.Framer, stream uint32) error { return f.WriteRSTStream(stream, code) }
}

// scriptedLink is a link to a server that plays the script once it has a whole request.
func scriptedLink(r *rig, script frameScript) *connection {
	listener := listen(r.t, r.dir+"/scripted")
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer func() { _ = conn.Close() }()
		f := http2.NewFramer(conn, conn)
		_, err = io.ReadFull(conn, make([]byte, len(http2.ClientPreface)))
		err = errors.Join(err, f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30}), f.WriteWindowUpdate(0, 1<<30))
		for err == nil {
			var frame http2.Frame
			frame, err = f.ReadFrame()
			if data, ok := frame.(*http2.DataFrame); ok && data.StreamEnded() {
				err = script(f, data.StreamID)
			}
		}
	}()
	conn, err := new(net.Dialer).DialContext(r.ctx, "unix", listener.Addr().String())
	must(r.t, err)
	first, err := newChannel(r.ctx, conn, func() {})
	must(r.t, err)
	l := &connection{channel: first}
	r.t.Cleanup(func() { l.closeWhenIdle(r.ctx) })
	return l
}

func TestUnsentNeedsProof(t *testing.T) {
	var refused atomic.Bool
	for name, row := range map[string]struct {
		script frameScript
		want   policy.Delivery
	}{
		"GOAWAY before the stream": {goAwayBefore, unsent},
		"refused stream":           {resetWith(http2.ErrCodeRefusedStream), unsent},
		"reset":                    {resetWith(http2.ErrCodeInternal), lost},
		"reset without an error":   {resetWith(http2.ErrCodeNo), lost},
		"reset as cancelled":       {resetWith(http2.ErrCodeCancel), lost},
		"reset to calm down":       {resetWith(http2.ErrCodeEnhanceYourCalm), lost},
		"closed":                   {func(*http2.Framer, uint32) error { return io.EOF }, lost},
		"GOAWAY after the stream": {func(f *http2.Framer, stream uint32) error {
			return errors.Join(f.WriteGoAway(stream, http2.ErrCodeNo, nil), io.EOF)
		}, lost},
		"refused, then taken and closed": {func(f *http2.Framer, stream uint32) error {
			if refused.Swap(true) {
				return io.EOF
			}
			return f.WriteRSTStream(stream, http2.ErrCodeRefusedStream)
		}, lost},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			// More than gRPC keeps for a retry by default.
			got := scriptedLink(r, row.script).call(r.ctx, method.Find(policy.NodePublishVolume), make([]byte, 300<<10))
			wantEnd(t, got, row.want, codes.Unavailable, "csiward: ")
		})
	}
}

func TestACallThatWasTurnedAwayMovesOnWithItsMessages(t *testing.T) {
	for _, path := range []string{statsPath, unknownPath} {
		t.Run(path, func(t *testing.T) {
			r := newRig(t)
			d := r.driver("a", everywhere(echo))
			r.serve(Config{})
			var turnedAway atomic.Bool
			l := scriptedLink(r, func(f *http2.Framer, stream uint32) error {
				turnedAway.Store(true)
				return goAwayBefore(f, stream)
			})
			r.update(func() {
				l.description = r.known
				r.instances = append(r.instances, &instance{connection: l, listed: true})
				r.instances[1].file.Path = d.path
			})
			var got wire.Message
			must(t, r.openFront().Invoke(r.ctx, path, &wire.Message{Body: []byte("kept")}, &got))
			if string(got.Body) != "kept" || !turnedAway.Load() {
				t.Fatalf("got %q; turned away: %v", got.Body, turnedAway.Load())
			}
		})
	}
}
