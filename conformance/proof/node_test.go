//go:build long

package proof

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

const (
	create    = "CreateVolume"
	remove    = "DeleteVolume"
	attach    = "ControllerPublishVolume"
	detach    = "ControllerUnpublishVolume"
	stage     = "NodeStageVolume"
	unstage   = "NodeUnstageVolume"
	publish   = "NodePublishVolume"
	unpublish = "NodeUnpublishVolume"

	nodeID = "node-a"

	// testLimit, or else most of -timeout, turns a hang into a failure that says what was waited for.
	testLimit = 30 * time.Minute
)

var suite harnesstest.Suite

func TestMain(m *testing.M) { os.Exit(suite.Main(m)) }

// node is a rig with its callers, whose every call is recorded. Its methods end the test when a step fails.
type node struct {
	*harness.Rig
	t      *testing.T
	ctx    context.Context //nolint:containedctx // a node lives for one test
	driver *harness.Driver
	broker *harness.Broker

	history *history
	kubelet *caller.Kubelet
	// conn is the one connection that the sidecars keep, and dials counts how often it was made.
	conn  *grpc.ClientConn
	dials atomic.Int32
}

func newNode(t *testing.T) *node { return newNodeAt(t, suite.Dir(t)) }

// newNodeAt covers dir with a tmpfs that goes with the test, and takes the node's mounts along.
func newNodeAt(t *testing.T, dir string) *node {
	t.Helper()
	mountTmpfs(t, dir, "")
	n := &node{Rig: suite.PlainRig(t, dir), t: t, history: &history{}}
	limit := testLimit
	if deadline, set := t.Deadline(); set {
		limit = min(limit, time.Until(deadline)*9/10)
	}
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	n.ctx = ctx
	n.must(os.WriteFile(n.Backend.Content(), []byte("content"), 0o600))
	return n
}

func mountTmpfs(t *testing.T, dir, options string) {
	t.Helper()
	if err := unix.Mount("proof", dir, "tmpfs", 0, options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Unmount(dir, unix.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) wait(what string, condition func() bool) {
	n.t.Helper()
	n.must(harness.Wait(n.ctx, what, func() (bool, error) { return condition(), nil }))
}

func (n *node) startDriver(spec harness.DriverSpec) {
	n.t.Helper()
	var err error
	n.driver, err = n.StartDriver(n.ctx, spec)
	n.must(err)
}

// startBroker starts a broker for all the node's instances, present and future.
func (n *node) startBroker(spec harness.BrokerSpec) {
	n.t.Helper()
	spec.Instances = []string{n.Path("csi", "*.sock")}
	var err error
	n.broker, err = n.StartBroker(n.ctx, spec)
	n.must(err)
}

// connect points the callers at the broker or, with none, at the driver.
func (n *node) connect() {
	n.t.Helper()
	socket := n.Front()
	if n.broker == nil {
		socket = n.driver.Socket
	}
	recorded := grpc.WithUnaryInterceptor(n.history.record)
	n.kubelet = caller.NewKubelet(socket, n.Path("kubelet"), recorded)
	soon := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: repeatAfter, Multiplier: 1, MaxDelay: repeatAfter}, MinConnectTimeout: testLimit}
	var err error
	n.conn, err = caller.Dial(socket, recorded, grpc.WithConnectParams(soon), grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		n.dials.Add(1)
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}))
	n.must(err)
	n.t.Cleanup(func() { n.conn.Close() })
}

func (n *node) nextServing(previous string) string {
	n.t.Helper()
	id, err := n.broker.NextServing(n.ctx, previous)
	n.must(err)
	return id
}

func (n *node) cue(cues ...cue.Cue) {
	n.t.Helper()
	n.must(n.driver.Cue(n.ctx, cues...))
}

// received returns the calls that change state, as the driver's instances logged them.
func (n *node) received() calllog.Calls {
	n.t.Helper()
	calls, err := n.Calls()
	n.must(err)
	return calls.Where(func(c calllog.Call) bool { return changes(c.Method) })
}

func (n *node) metrics() string {
	n.t.Helper()
	text, err := n.broker.Metrics(n.ctx)
	n.must(err)
	return text
}

func (n *node) volume(claim string, wanted caller.Volume) caller.Volume {
	n.t.Helper()
	volume, err := caller.NewProvisioner(n.conn).Create(n.ctx, claim, wanted)
	n.must(err)
	return volume
}

// begin makes a call beside the test, and returns a function that waits for its result.
func begin(call func() error) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return sync.OnceValue(func() error { return <-done })
}

// sideBySide runs subtests that mostly wait all at once, whatever -parallel says.
func sideBySide(t *testing.T, count int, test func(t *testing.T)) {
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() { t.Run(fmt.Sprint("node-", i), test) })
	}
	all.Wait()
}

// build compiles a package of the module in dir, and returns the file.
func build(t *testing.T, dir, pkg string, env []string, flags ...string) string {
	t.Helper()
	file := filepath.Join(suite.Dir(t), filepath.Base(pkg))
	args := append(append([]string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", file}, flags...), pkg)
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", pkg, err, output)
	}
	return file
}

func (n *node) command(args ...string) string {
	n.t.Helper()
	output, err := n.broker.Command(n.ctx, args...)
	n.must(err)
	return string(output)
}
