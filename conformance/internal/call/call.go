// Package call is `faultdriver call`, which makes one CSI call from the command line.
package call

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/driver"
)

const usage = `Usage: faultdriver call --endpoint ADDR [--timeout DURATION] METHOD [REQUEST]

Make one CSI call to a broker or to any driver. Print the reply and OK, or the
error's code and text and exit 1. REQUEST is YAML or JSON, with the field names
of the CSI spec; it is empty by default.

Examples:
  faultdriver call --endpoint unix:///csi/csiward.sock GetPluginInfo
  faultdriver call --endpoint csi.sock DeleteVolume '{volume_id: vol-a}'

Methods:
%s
Flags:
`

// Main makes the call that the command line describes, and prints its reply.
func Main(ctx context.Context, args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("faultdriver call", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	endpoint := flags.String("endpoint", "", "the `address` of the socket: a path, or unix:///PATH (required)")
	timeout := flags.Duration("timeout", 15*time.Second, "the call's deadline, which includes waiting for the socket to appear")
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(stdout, usage, methodList())
		flags.SetOutput(stdout)
		flags.PrintDefaults()
		return nil
	case err != nil:
		return fmt.Errorf("%w: see faultdriver call --help", err)
	case *endpoint == "" || flags.NArg() == 0:
		return errors.New("give --endpoint and then a method: see faultdriver call --help")
	case flags.NArg() > 2:
		return fmt.Errorf("unexpected argument %q: put flags before the method, and the request in single quotes", flags.Arg(2))
	}
	method, err := findMethod(flags.Arg(0))
	if err != nil {
		return err
	}
	request, err := parseRequest(flags.Arg(1), method.Input())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	return send(ctx, driver.SocketPath(*endpoint), method, request, stdout)
}

func findMethod(name string) (protoreflect.MethodDescriptor, error) {
	services := csi.File_csi_proto.Services()
	for i := range services.Len() {
		if method := services.Get(i).Methods().ByName(protoreflect.Name(name)); method != nil {
			return method, nil
		}
	}
	return nil, fmt.Errorf("CSI has no method %q; use one of these:\n%s", name, strings.TrimSuffix(methodList(), "\n"))
}

func methodList() string {
	var list strings.Builder
	services := csi.File_csi_proto.Services()
	for i := range services.Len() {
		fmt.Fprintf(&list, "  %s: %s\n", services.Get(i).Name(), names(services.Get(i).Methods()))
	}
	return list.String()
}

// send treats every method as a stream of replies, since a plain call is a stream of one.
func send(ctx context.Context, socket string, method protoreflect.MethodDescriptor, request proto.Message, stdout io.Writer) error {
	// A broker that has just been started has no socket yet, so look for it often.
	often := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: 50 * time.Millisecond}
	conn, err := caller.Dial(socket, grpc.WithConnectParams(grpc.ConnectParams{Backoff: often, MinConnectTimeout: time.Minute}))
	if err != nil {
		return err
	}
	defer conn.Close()
	path := fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, path, grpc.WaitForReady(true))
	if err != nil {
		return fmt.Errorf("nothing answers at %s: check --endpoint, and that the broker and its driver run (%s)", socket, status.Convert(err).Message())
	}
	// If either of these fails, RecvMsg returns the reason.
	_ = stream.SendMsg(request)
	_ = stream.CloseSend()
	for before := ""; ; before = "---\n" {
		reply := dynamicpb.NewMessage(method.Output())
		if err := stream.RecvMsg(reply); errors.Is(err, io.EOF) {
			fmt.Fprintln(stdout, "OK")
			return nil
		} else if err != nil {
			return fmt.Errorf("%s failed with %s: %s", method.Name(), status.Code(err), status.Convert(err).Message())
		}
		fmt.Fprint(stdout, before)
		if err := printReply(stdout, reply); err != nil {
			return err
		}
	}
}
