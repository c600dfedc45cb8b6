package front

import (
	"fmt"
	"log/slog"
	"path"
	"runtime/debug"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/raw"
	"github.com/csiward/csiward/broker/internal/wire"
)

const (
	// kubelet makes a connection for every call, and most calls are small.
	readBuffer = 4 << 10
	// Workers keep their grown stacks. A call that finds none free gets a new goroutine.
	workers = 8
)

func newServer(config Config) *grpc.Server {
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(raw.Codec{}),
		// Past its own limit gRPC answers RESOURCE_EXHAUSTED, which callers act on.
		grpc.MaxRecvMsgSize(2*wire.MaxMessage),
		// The sidecars exit on GOAWAY, so no rate of pings may earn one.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(raw.Window),
		grpc.StaticConnWindowSize(raw.Window),
		grpc.ReadBufferSize(readBuffer),
		grpc.NumStreamWorkers(workers),
		grpc.UnknownServiceHandler(contained(config.Log, func(ss grpc.ServerStream) error {
			fullMethod, _ := grpc.MethodFromServerStream(ss)
			return config.Stream(fullMethod, ss)
		})),
	)
	services := map[string][]grpc.StreamDesc{}
	for _, m := range method.All() {
		name := path.Dir(m.Path)[1:]
		handler := contained(config.Log, func(ss grpc.ServerStream) error { return unary(config, m, ss) })
		services[name] = append(services[name], grpc.StreamDesc{StreamName: m.Name, Handler: handler})
	}
	for name, methods := range services {
		server.RegisterService(&grpc.ServiceDesc{ServiceName: name, Streams: methods}, nil)
	}
	return server
}

func unary(config Config, m *method.Method, ss grpc.ServerStream) error {
	var request raw.Message
	if err := ss.RecvMsg(&request); err != nil {
		return err
	}
	if request.TooLarge {
		return raw.TooLarge("the request").Err()
	}
	result := config.Unary(ss.Context(), m, request.Body)
	if err := ss.SetHeader(result.Header); err != nil {
		return status.Errorf(codes.Unavailable, "csiward: cannot pass on the driver's headers: %v", err)
	}
	ss.SetTrailer(result.Trailer)
	if !result.OK() {
		return result.Status.Err()
	}
	return ss.SendMsg(&raw.Message{Body: result.Body})
}

// contained makes a panic cost one call. The code is not final, since the call
// may have reached the driver.
func contained(log *slog.Logger, handle func(grpc.ServerStream) error) grpc.StreamHandler {
	return func(_ any, ss grpc.ServerStream) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				fullMethod, _ := grpc.MethodFromServerStream(ss)
				log.Error("a call panicked", "method", fullMethod, "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
				err = status.Error(codes.Unavailable, "csiward: internal error; the broker's log has the details")
			}
		}()
		return handle(ss)
	}
}
