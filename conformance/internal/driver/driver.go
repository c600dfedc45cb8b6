// Package driver is the fault driver: a complete CSI driver with real mounts that
// keeps to the spec until a cue or a habit tells it otherwise.
package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/fuse"
)

const (
	maxMessageBytes = 128 << 20 // above the broker's limit, so that tests meet that one
	stopGrace       = 10 * time.Second
)

type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedGroupControllerServer
	csi.UnimplementedSnapshotMetadataServer
	csi.UnimplementedNodeServer

	options options
	backend backend.Backend
	log     *calllog.Log
	cueList *cueList
	// abandoned is closed when a stop has waited long enough for slow and hung calls.
	abandoned chan struct{}

	mu      sync.Mutex
	pending map[pendingKey]bool
	devices map[string]*os.File     // by target; a bind mount does not keep a loop device attached
	daemons map[string]*fuse.Daemon // by their mounts' source
	// lateMounts has, by target, a channel that is closed once its last late mount was tried.
	lateMounts map[string]chan struct{}
}

func serve(ctx context.Context, opts options, stderr io.Writer) error {
	store, err := backend.Open(opts.backend)
	if err != nil {
		return err
	}
	log, err := calllog.Open(store.Dir())
	if err != nil {
		return err
	}
	defer log.Close()
	d := &driver{
		options: opts, backend: store, log: log, cueList: newCueList(opts.cues), abandoned: make(chan struct{}),
		pending: map[pendingKey]bool{}, devices: map[string]*os.File{}, daemons: map[string]*fuse.Daemon{},
		lateMounts: map[string]chan struct{}{},
	}
	if err := store.Update(d.addOwnNode); err != nil {
		return err
	}
	if err := errors.Join(d.provideContent(), d.unmountDead()); err != nil {
		return err
	}
	if opts.control != "" {
		listener, err := listen(ctx, opts.control)
		if err != nil {
			return err
		}
		defer listener.Close()
		control := &http.Server{Handler: d.controlHandler(), ReadHeaderTimeout: time.Minute}
		defer control.Close()
		go control.Serve(listener) //nolint:errcheck // it ends with Close, and a client sees any other failure
	}
	listener, err := listen(ctx, opts.endpoint)
	if err != nil {
		return err
	}
	fmt.Fprintf(stderr, "faultdriver: instance %q serves %q on %q\n", opts.instance, opts.name, opts.endpoint)
	return d.serveCSI(ctx, listener)
}

func (d *driver) addOwnNode(state *backend.State) error {
	if _, known := state.Nodes[d.options.nodeID]; !known {
		state.Nodes[d.options.nodeID] = backend.Node{}
	}
	return nil
}

func (d *driver) serveCSI(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(grpc.UnaryInterceptor(d.intercept), grpc.MaxRecvMsgSize(maxMessageBytes), grpc.MaxConcurrentStreams(d.options.maxStreams))
	csi.RegisterIdentityServer(server, d)
	csi.RegisterControllerServer(server, d)
	csi.RegisterGroupControllerServer(server, d)
	csi.RegisterSnapshotMetadataServer(server, d)
	csi.RegisterNodeServer(server, d)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	limit := time.AfterFunc(stopGrace, func() {
		close(d.abandoned)
		server.Stop()
	})
	defer limit.Stop()
	server.GracefulStop()
	return nil
}

// listen does what most drivers do: it takes the path from whatever socket has it,
// and removes the path at exit, whoever has it by then.
func listen(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != os.ModeSocket {
		return nil, fmt.Errorf("%q exists and is not a socket: choose another address", path)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return new(net.ListenConfig).Listen(ctx, "unix", path)
}
