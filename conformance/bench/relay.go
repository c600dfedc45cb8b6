package main

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

// serveRelay passes unary calls on with grpc-go and does nothing else. It shows what
// part of the broker's time is gRPC's own. An Empty keeps the fields that it does not know.
func serveRelay(ctx context.Context, socket, driver string) error {
	conn, err := dial(driver)
	if err != nil {
		return err
	}
	defer conn.Close()
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	return grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, ss grpc.ServerStream) error {
		var request, reply emptypb.Empty
		if err := ss.RecvMsg(&request); err != nil {
			return err
		}
		method, _ := grpc.MethodFromServerStream(ss)
		if err := conn.Invoke(ss.Context(), method, &request, &reply); err != nil {
			return err
		}
		return ss.SendMsg(&reply)
	})).Serve(listener)
}
