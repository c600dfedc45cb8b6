package register

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	kubelet "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/csiward/csiward/broker/internal/transport/socket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// node plays kubelet, which tries each socket file once.
type node struct {
	t    *testing.T
	path string
	last socket.Identity
}

func newNode(t *testing.T) *node {
	t.Helper()
	t.Parallel()
	dir, err := os.MkdirTemp("", "csi") //nolint:usetesting // t.TempDir can be too long for a socket
	n := &node{t: t, path: filepath.Join(dir, "test.csi-reg.sock")}
	n.must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return n
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) start(statusTimeout time.Duration) *Registration {
	return n.startWith(timing{firstPause: 20 * time.Millisecond, longestPause: 40 * time.Millisecond, statusTimeout: statusTimeout})
}

func (n *node) startWith(t timing) *Registration {
	r := start(Config{Dir: filepath.Dir(n.path), Path: "/plugins/front.sock", DriverName: "test.csi", Log: slog.New(slog.DiscardHandler)}, t)
	n.t.Cleanup(r.Close)
	return r
}

func (n *node) eventually(what string, holds func() bool) {
	n.t.Helper()
	for limit := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(limit) {
			n.t.Fatalf("never true: %s", what)
		}
	}
}

func (n *node) awaitState(r *Registration, text string) {
	n.t.Helper()
	n.eventually(text, func() bool { return strings.HasPrefix(r.State(), text) })
}

// discover waits for a new socket and reads its info.
func (n *node) discover() kubelet.RegistrationClient {
	n.t.Helper()
	n.eventually("there is a new socket", func() bool {
		file, err := socket.Stat(n.path)
		if err != nil || file.Identity == n.last {
			return false
		}
		n.last = file.Identity
		return true
	})
	conn, err := grpc.NewClient("unix://"+n.path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	n.must(err)
	n.t.Cleanup(func() { _ = conn.Close() })
	client := kubelet.NewRegistrationClient(conn)
	info, err := client.GetInfo(n.t.Context(), &kubelet.InfoRequest{}, grpc.WaitForReady(true))
	n.must(err)
	if info.GetType() != "CSIPlugin" || info.GetName() != "test.csi" || info.GetEndpoint() != "/plugins/front.sock" ||
		!slices.Equal(info.GetSupportedVersions(), []string{"1.0.0"}) {
		n.t.Fatalf("info: %v", info)
	}
	return client
}

func (n *node) register(ok bool) {
	n.t.Helper()
	_, err := n.discover().NotifyRegistrationStatus(n.t.Context(), &kubelet.RegistrationStatus{PluginRegistered: ok})
	n.must(err)
}

func TestRegistersAfterRefusalsAndDeregistersOnClose(t *testing.T) {
	n := newNode(t)
	r := n.start(time.Hour)
	n.awaitState(r, Waiting)
	for range 4 {
		n.register(false)
		n.awaitState(r, Failed+": kubelet said")
	}
	n.register(true)
	n.awaitState(r, Registered)
	r.Close()
	if _, err := os.Stat(n.path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket is still there: %v", err)
	}
}

func TestRegistersAgainAfterItsSocketIsRemoved(t *testing.T) {
	n := newNode(t)
	r := n.start(time.Hour)
	n.register(true)
	n.awaitState(r, Registered)
	n.must(os.Remove(n.path))
	if state := r.State(); state != Waiting {
		t.Errorf("without a socket: %s", state)
	}
	n.register(true)
	n.awaitState(r, Registered)
}

func TestTriesAgainWhenKubeletNeverFinishes(t *testing.T) {
	n := newNode(t)
	r := n.start(time.Millisecond)
	n.discover()
	n.awaitState(r, Failed+": kubelet began")
	n.discover()
}

func TestTakesOverFromARegistrarWithoutBackingOff(t *testing.T) {
	n := newNode(t)
	registrar, err := socket.Listen(n.path, 0o600, slog.New(slog.DiscardHandler))
	n.must(err)
	r := n.startWith(timing{firstPause: time.Hour, longestPause: time.Hour, takeoverPause: 10 * time.Millisecond, statusTimeout: time.Hour})
	n.awaitState(r, Failed+": another process is listening")
	n.must(registrar.Close())
	n.awaitState(r, Waiting)
	n.register(true)
	n.awaitState(r, Registered)
}
