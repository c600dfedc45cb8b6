package front

import (
	"fmt"
	"log/slog"
	"path"
	"runtime"
	"runtime/debug"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
)

const (
	// kubelet makes a connection for every call, and most calls are small.
	bufferSize = 4 << 10
	// Workers keep their grown stacks. A call that finds none free gets a new goroutine.
	// They take calls in rotation, so with many the collector would shrink each stack before its next call.
	workers = 8
)

func newServer(config Config) *grpc.Server {
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(wire.Codec{}),
		// Past its own limit gRPC answers RESOURCE_EXHAUSTED, which callers act on.
		grpc.MaxRecvMsgSize(2*wire.MaxMessage),
		// The sidecars exit on GOAWAY, so the server must not send one for too many pings.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(wire.Window),
		grpc.StaticConnWindowSize(wire.Window),
		grpc.MaxHeaderListSize(wire.MaxHeaders),
		grpc.ReadBufferSize(bufferSize),
		grpc.WriteBufferSize(bufferSize),
		grpc.NumStreamWorkers(workers),
		grpc.UnknownServiceHandler(recovering(config.Log, func(ss grpc.ServerStream) error {
			fullMethod, _ := grpc.MethodFromServerStream(ss)
			return config.Stream(fullMethod, ss)
		})),
	)
	services := map[string][]grpc.StreamDesc{}
	for _, m := range method.All() {
		name := path.Dir(m.Path)[1:]
		handler := recovering(config.Log, func(ss grpc.ServerStream) error { return unary(config, m, ss) })
		services[name] = append(services[name], grpc.StreamDesc{StreamName: m.Name, Handler: handler})
	}
	for name, methods := range services {
		server.RegisterService(&grpc.ServiceDesc{ServiceName: name, Streams: methods}, nil)
	}
	return server
}

func unary(config Config, m *method.Method, ss grpc.ServerStream) error {
	if m.Changes() {
		growStack[[20 << 10]byte](false)
	} else {
		growStack[[6 << 10]byte](false)
	}
	var r request
	defer r.release()
	if err := r.receive(ss.Context()); err != nil {
		return err
	}
	result := config.Unary(withConnection(ss.Context()), m, r.body)
	if err := ss.SetHeader(result.Header); err != nil {
		return status.Errorf(codes.Unavailable, "csiward: cannot pass on the driver's headers: %v", err)
	}
	ss.SetTrailer(result.Trailer)
	if !result.OK() {
		return result.Status.Err()
	}
	return ss.SendMsg(&wire.Message{Body: result.Body})
}

// recovering turns a panic into an error of that one call. The code is not final, since the call
// may have reached the driver.
func recovering(log *slog.Logger, handle func(grpc.ServerStream) error) grpc.StreamHandler {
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

// growStack gives the goroutine the stack that a call needs, while it has few
// frames to copy. Left alone, the stack doubles several times deep in the call, which
// takes a tenth of the broker's CPU time with many callers.
// The size of the frame is enough, so callers pass false and nothing is written to it.
//
//go:noinline
func growStack[Frame any](write bool) {
	if write {
		var frame Frame
		runtime.KeepAlive(&frame)
	}
}
