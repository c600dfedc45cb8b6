// Package driver is the fault driver: a complete CSI driver with real mounts that
// keeps to the spec until a cue or a habit tells it otherwise.
package driver

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/habit"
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
	log     *os.File
	cueList cueList
	// abandoned is closed when a stop has waited long enough for slow and hung calls.
	abandoned chan struct{}

	// pending has the attachments and paths with a running call of an exclusive method.
	pending sync.Map

	mu      sync.Mutex
	devices map[string]*os.File     // by target; a bind mount does not keep a loop device attached
	daemons map[string]*fuse.Daemon // by their mounts' source
	// lateMounts has, by target, a channel that is closed once its last late mount was tried.
	lateMounts map[string]chan struct{}
}

// Main runs an instance from its command line, until ctx ends or SIGTERM or SIGINT arrives.
func Main(ctx context.Context, args []string, stderr io.Writer) error {
	opts, err := parse(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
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
		options: opts, backend: store, log: log, cueList: cueList{entries: newEntries(opts.cues), replaced: make(chan struct{})}, abandoned: make(chan struct{}),
		devices: map[string]*os.File{}, daemons: map[string]*fuse.Daemon{}, lateMounts: map[string]chan struct{}{},
	}
	if err := store.Update(d.addOwnNode); err != nil {
		return err
	}
	if err := errors.Join(d.provideContent(), d.unmountDead()); err != nil {
		return err
	}
	if opts.control != "" {
		listener, err := Listen(ctx, opts.control)
		if err != nil {
			return err
		}
		defer listener.Close()
		control := &http.Server{Handler: d.controlHandler(), ReadHeaderTimeout: time.Minute}
		defer control.Close()
		go control.Serve(listener) //nolint:errcheck // it ends with Close, and a client sees any other failure
	}
	listener, err := Listen(ctx, opts.endpoint)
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

// Listen does what most drivers do: it takes the path from whatever socket has it,
// and removes the path at exit, whoever has it by then.
func Listen(ctx context.Context, path string) (net.Listener, error) {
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

// Name is the driver's name unless --name gives another.
const Name = "fault.csiward.io"

type options struct {
	endpoint, control, backend string
	name, instance, nodeID     string
	maxVolumes                 int64
	maxStreams                 uint32
	without                    []string
	cues                       []cue.Cue
	habits                     habit.Set
	habitErrors                map[habit.Habit]string
}

func parse(args []string, stderr io.Writer) (options, error) {
	o := options{habitErrors: map[habit.Habit]string{}}
	flags := flag.NewFlagSet("faultdriver", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.endpoint, "endpoint", "", "the CSI socket's `address` (required)")
	flags.StringVar(&o.backend, "backend", "", "the `directory` of volumes, attachments and calls; instances may share it (required)")
	flags.StringVar(&o.control, "control", "", "the control socket's `address`, outside the CSI socket's directory")
	flags.StringVar(&o.name, "name", Name, "the driver's name")
	flags.StringVar(&o.instance, "instance", "pid-"+strconv.Itoa(os.Getpid()), "this instance's name in the recorded calls")
	flags.StringVar(&o.nodeID, "node-id", "node-a", "this node's ID")
	flags.Int64Var(&o.maxVolumes, "max-volumes", 0, "the max_volumes_per_node to report")
	flags.Func("max-streams", "the `number` of calls that one connection may have at once; no limit by default", func(text string) error {
		limit, err := strconv.ParseUint(text, 10, 32)
		o.maxStreams = uint32(limit)
		return err
	})
	flags.Func("without", "`capabilities` to leave out, such as STAGE_UNSTAGE_VOLUME,LIST_VOLUMES", o.addWithout)
	flags.Func("habits", "`habits` of real drivers to have, from "+strings.ReplaceAll(habit.Set(habit.All()).String(), ",", ", "), o.addHabits)
	flags.Func("habit-error", "the `HABIT=TEXT` of the error of chmodAfterMount or resizeAfterMount; may be repeated", o.addHabitError)
	flags.Func("cue", "one `cue`, such as '{fault: fail, method: Probe}'; may be repeated", func(text string) error {
		return o.addCues(strings.NewReader("[" + text + "]"))
	})
	flags.Func("cues", "a YAML or JSON `file` with a list of cues", o.addCueFile)
	err := flags.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(stderr, "Usage: faultdriver --endpoint ADDR --backend DIR [flags]\n\nA CSI driver with real mounts that misbehaves on cue.\nTo make a CSI call yourself, see faultdriver call --help.")
		flags.SetOutput(stderr)
		flags.PrintDefaults()
	}
	o.endpoint, o.control = SocketPath(o.endpoint), SocketPath(o.control)
	switch {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: see --help", flags.Arg(0))
	case o.endpoint == "" || o.backend == "":
		return o, errors.New("--endpoint and --backend are required: see --help")
	case o.control != "" && filepath.Dir(o.control) == filepath.Dir(o.endpoint):
		return o, errors.New("CSI allows no other file beside a driver's socket: put --control in another directory")
	case o.maxVolumes < 0:
		return o, errors.New("--max-volumes cannot be negative")
	}
	return o, nil
}

func (o *options) addWithout(list string) error {
	for name := range strings.SplitSeq(strings.ToUpper(list), ",") {
		if name = strings.TrimSpace(name); !isCapability(name) {
			return fmt.Errorf("%q is not a CSI plugin, controller or node capability", name)
		}
		o.without = append(o.without, name)
	}
	return nil
}

func (o *options) addHabits(list string) error {
	habits, err := habit.Parse(list)
	o.habits = append(o.habits, habits...)
	if habits.Has(habit.NoStage) {
		o.without = append(o.without, "STAGE_UNSTAGE_VOLUME")
	}
	if habits.Has(habit.NoAttach) {
		o.without = append(o.without, "PUBLISH_UNPUBLISH_VOLUME", "PUBLISH_READONLY", "LIST_VOLUMES_PUBLISHED_NODES")
	}
	return err
}

func (o *options) addHabitError(pair string) error {
	name, text, _ := strings.Cut(pair, "=")
	h, err := habit.Named(name)
	if err != nil || text == "" || (h != habit.ChmodAfterMount && h != habit.ResizeAfterMount) {
		return errors.New("want chmodAfterMount=TEXT or resizeAfterMount=TEXT")
	}
	o.habitErrors[h] = text
	return nil
}

func (o *options) addCues(r io.Reader) error {
	cues, err := cue.Read(r)
	o.cues = append(o.cues, cues...)
	return err
}

func (o *options) addCueFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return o.addCues(file)
}

// SocketPath reads an address as drivers write it: unix:///p, unix:/p, unix://p or a bare path.
func SocketPath(address string) string {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		return filepath.Clean("/" + path)
	}
	if path, err := filepath.Abs(address); err == nil && address != "" {
		return path
	}
	return address
}
