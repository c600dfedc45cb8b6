//go:build !wasip1

package module

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/csiward/csiward/plugins/internal/rpc"
)

// maxStack ends runaway recursion long before Go's own limit of 1 GB, which the
// broker's container may not have.
const maxStack = 64 << 20

func serve() {
	handshake := rpc.Handshake()
	if os.Getenv(handshake.MagicCookieKey) != handshake.MagicCookieValue {
		fmt.Fprintln(os.Stderr, "This is a csiward policy module, which the broker runs. Name it under exec: in the broker's config.")
		os.Exit(1)
	}
	debug.SetMaxStack(maxStack)
	go exitWithBroker()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         plugin.PluginSet{"policy": &service{guest: &registered, stdout: os.Stdout, stderr: os.Stderr}},
		Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Error, DisableTime: true}),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(math.MaxInt32))...)
		},
	})
}

// exitWithBroker covers what the broker's parent-death signal cannot reach,
// such as a program that a wrapper script started.
func exitWithBroker() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

type service struct {
	plugin.NetRPCUnsupportedPlugin
	guest          *guest
	stdout, stderr *os.File
}

func (s *service) configure(input []byte) ([]byte, error) {
	// go-plugin has swapped these for a relay that loses the last lines in a crash.
	os.Stdout, os.Stderr = s.stdout, s.stderr
	return s.guest.configure(input, func(line string) { _, _ = s.stderr.WriteString(line + "\n") })
}

func (s *service) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	server.RegisterService(&grpc.ServiceDesc{ServiceName: rpc.Service, Methods: []grpc.MethodDesc{
		method(rpc.Configure, s.configure),
		method(rpc.Decide, s.guest.decide),
	}}, nil)
	return nil
}

func (*service) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, status.Error(codes.Unimplemented, "a module is only a server")
}

// method carries bytes as the unknown fields of an empty message, which leaves
// the server's codec as go-plugin's own services need it.
func method(name string, call func([]byte) ([]byte, error)) grpc.MethodDesc {
	handle := func(_ any, ctx context.Context, read func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var request, reply emptypb.Empty
		if err := read(&request); err != nil {
			return nil, err
		}
		if err := grpc.SendHeader(ctx, nil); err != nil {
			return nil, err
		}
		output, err := call(request.ProtoReflect().GetUnknown())
		if err != nil {
			return nil, status.Error(codes.Internal, err.Error())
		}
		reply.ProtoReflect().SetUnknown(output)
		return &reply, nil
	}
	return grpc.MethodDesc{MethodName: name, Handler: handle}
}
