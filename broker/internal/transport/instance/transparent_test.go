package instance

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/transport/front"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	statsPath   = "/csi.v1.Node/NodeGetVolumeStats"
	deltaPath   = "/csi.v1.SnapshotMetadata/GetMetadataDelta"
	unknownPath = "/vendor.Extra/Do"
)

// everyPath has one method for each way through the front.
func everyPath() []string { return []string{statsPath, deltaPath, unknownPath, "/csi.v1.Node/Do"} }

func everywhere(h handler) handlers {
	return handlers{policy.NodeGetVolumeStats: h, "GetMetadataDelta": h, "Do": h}
}

// openFront puts a front before the Set and dials it.
func (r *rig) openFront() *grpc.ClientConn {
	r.t.Helper()
	f, err := front.Open(front.Config{
		Path: r.at("front"), Stream: r.Stream, Log: r.log,
		Unary: func(ctx context.Context, m *method.Method, body []byte) wire.Result {
			return r.Forward(ctx, m, body, wire.Forwarding{})
		},
	})
	must(r.t, err)
	r.t.Cleanup(func() { f.Shutdown(r.ctx) })
	return r.dial(r.at("front"))
}

func (r *rig) dial(at string) *grpc.ClientConn {
	r.t.Helper()
	client, err := grpc.NewClient("unix://"+at, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(wire.Codec{}), grpc.MaxCallRecvMsgSize(2*wire.MaxMessage)))
	must(r.t, err)
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (r *rig) stream(ctx context.Context, client *grpc.ClientConn, path string) grpc.ClientStream {
	r.t.Helper()
	stream, err := client.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, path)
	must(r.t, err)
	return stream
}

func echo(ss grpc.ServerStream) error {
	for {
		var m wire.Message
		if err := ss.RecvMsg(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := ss.SendMsg(&m); err != nil {
			return err
		}
	}
}

// exchange is all that the two ends see of a call.
type exchange struct {
	Received, Header, Trailer metadata.MD
	Reply, Status             []byte
}

func TestG1BothEndsSeeTheSameAsWithoutTheBroker(t *testing.T) {
	detailed, err := status.New(codes.ResourceExhausted, "100% füll\n").WithDetails(&csi.Topology{Segments: map[string]string{"a": "b"}})
	must(t, err)
	decorated := func(h handler) handler {
		return func(ss grpc.ServerStream) error {
			ss.SetTrailer(metadata.Pairs("t", "1", "t", "2", "t-bin", "\x00\xfe"))
			if err := ss.SetHeader(metadata.Pairs("h", "1", "h-bin", "\xff\x00")); err != nil {
				return err
			}
			return h(ss)
		}
	}
	for name, row := range map[string]struct {
		driver  handler
		options []grpc.CallOption
	}{
		"plain":                {driver: echo},
		"headers and trailers": {driver: decorated(echo)},
		"an empty reply":       {driver: say("")},
		"an error":             {driver: fail(codes.NotFound)},
		"an unknown code":      {driver: fail(42)},
		"a driver's CANCELED":  {driver: fail(codes.Canceled)},
		"status details":       {driver: decorated(func(grpc.ServerStream) error { return detailed.Err() })},
		"a content subtype":    {driver: echo, options: []grpc.CallOption{grpc.CallContentSubtype("proto")}},
		"gzip":                 {driver: echo, options: []grpc.CallOption{grpc.UseCompressor("gzip")}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			received := make(chan metadata.MD, 1)
			d := r.driver("a", everywhere(func(ss grpc.ServerStream) error {
				md, _ := metadata.FromIncomingContext(ss.Context())
				delete(md, "user-agent")
				received <- md
				return row.driver(ss)
			}))
			r.serve(Config{})
			ctx := metadata.AppendToOutgoingContext(r.ctx, "k", "1", "k", "2", "k-bin", "\x00\xff", "empty", "")
			try := func(client *grpc.ClientConn, path string) (e exchange) {
				var got wire.Message
				options := append([]grpc.CallOption{grpc.Header(&e.Header), grpc.Trailer(&e.Trailer)}, row.options...)
				err := client.Invoke(ctx, path, &wire.Message{Body: []byte("\xf8\x7f\x01 not even protobuf")}, &got, options...)
				if len(received) == 0 {
					t.Fatalf("%s did not reach the driver: %v", path, err)
				}
				e.Received, e.Reply, e.Status = <-received, got.Body, encode(status.Convert(err).Proto())
				return e
			}
			direct, brokered := r.dial(d.path), r.openFront()
			for _, path := range everyPath() {
				if diff := cmp.Diff(try(direct, path), try(brokered, path)); diff != "" {
					t.Errorf("%s (-direct +brokered):\n%s", path, diff)
				}
			}
		})
	}
}

func TestG1DeadlineAndCancellationReachTheDriver(t *testing.T) {
	r := newRig(t)
	calls := make(chan context.Context)
	r.driver("a", everywhere(func(ss grpc.ServerStream) error {
		calls <- ss.Context()
		return hang(ss)
	}))
	r.serve(Config{})
	client := r.openFront()
	for _, path := range everyPath() {
		for _, limit := range []time.Duration{0, time.Hour} {
			ctx, cancel := context.WithCancel(t.Context())
			if limit > 0 {
				cancel()
				ctx, cancel = context.WithTimeout(t.Context(), limit)
			}
			go func() { _ = client.Invoke(ctx, path, &wire.Message{}, &wire.Message{}) }()
			atDriver := <-calls
			deadline, has := atDriver.Deadline()
			if has != (limit > 0) || has && (time.Until(deadline)-limit).Abs() > patience {
				t.Errorf("%s with a limit of %s: the driver's deadline is %v", path, limit, deadline)
			}
			cancel()
			r.eventually("the driver's call is cancelled", func() bool { return atDriver.Err() != nil })
		}
	}
}

func TestG1StreamsFlowBothWaysAndStayOnTheirInstance(t *testing.T) {
	r := newRig(t)
	r.driver("a", everywhere(func(ss grpc.ServerStream) error {
		if err := ss.SendHeader(metadata.Pairs("early", "yes")); err != nil {
			return err
		}
		return echo(ss)
	}))
	r.serve(Config{})
	stream := r.stream(r.ctx, r.openFront(), unknownPath)
	if header, _ := stream.Header(); len(header["early"]) != 1 {
		t.Fatalf("header before any message: %v", header)
	}
	r.awaitState(r.driver("b", nil), Serving)
	for _, text := range []string{"one", "", "three"} {
		var got wire.Message
		must(t, stream.SendMsg(&wire.Message{Body: []byte(text)}))
		must(t, stream.RecvMsg(&got))
		if string(got.Body) != text {
			t.Fatalf("got %q, want %q", got.Body, text)
		}
	}
	must(t, stream.CloseSend())
	if err := stream.RecvMsg(&wire.Message{}); !errors.Is(err, io.EOF) {
		t.Fatalf("the stream ended with %v", err)
	}
}

func TestG1ABrokenStreamNeverEndsCleanly(t *testing.T) {
	r := newRig(t)
	ends := make(chan error, 2)
	d := r.driver("a", everywhere(func(ss grpc.ServerStream) error {
		err := echo(ss)
		ends <- err
		return err
	}))
	r.serve(Config{})
	client := r.openFront()
	open := func(ctx context.Context) grpc.ClientStream {
		stream := r.stream(ctx, client, deltaPath)
		must(t, stream.SendMsg(&wire.Message{}))
		must(t, stream.RecvMsg(&wire.Message{}))
		return stream
	}

	ctx, cancel := context.WithCancel(r.ctx)
	open(ctx)
	cancel()
	if err := <-ends; err == nil {
		t.Error("the driver took a caller's abort for the end of its requests")
	}

	stream := open(r.ctx)
	standby := r.driver("b", nil)
	r.awaitState(standby, Serving)
	d.Stop()
	if err := stream.RecvMsg(&wire.Message{}); status.Code(err) != codes.Unavailable || standby.count("GetMetadataDelta") != 0 {
		t.Errorf("after the driver's death the stream gave %v", err)
	}
}
