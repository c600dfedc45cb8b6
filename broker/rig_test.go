package broker_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

const (
	patience = time.Minute
	password = "hunter2-hunter2"
	// recode is a config whose effect shows in the code of a failed call.
	recode = "policies:\n  - use: errors\n    settings: {rules: [{codes: [Internal], to: Aborted}]}\n"
	none   = "policies: []\n"
	typo   = "policies: [{use: erors}]\n"
	wasm   = "policies:\n  - wasm: m.wasm\n"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// rig is a folder with a driver in it, and the options of a broker before it.
type rig struct {
	t       *testing.T
	dir     string
	driver  *testDriver
	options broker.Options
}

func newRig(t *testing.T, config string) *rig {
	t.Helper()
	dir, err := os.MkdirTemp("", "cw") //nolint:usetesting // t.TempDir is too long for sockets
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	r := &rig{t: t, dir: dir}
	r.driver = startDriver(t, "test.csi", r.path("driver.sock"))
	r.options.File = r.path("config.yaml")
	r.options.Flags = broker.Flags{
		Endpoint: r.path("front.sock"), CSIAddress: r.path("driver.sock"), StateDir: r.path("state"), HTTPEndpoint: "127.0.0.1:0",
	}
	r.write("config.yaml", config)
	return r
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

// write replaces a file atomically. $DIR stands for the rig's folder.
func (r *rig) write(name, content string) {
	r.t.Helper()
	must(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o700))
	must(r.t, os.WriteFile(r.path(".next"), []byte(strings.ReplaceAll(content, "$DIR", r.dir)), 0o600))
	must(r.t, os.Rename(r.path(".next"), r.path(name)))
}

// served is a running broker.
type served struct {
	t       *testing.T
	admin   broker.Admin
	hangups chan os.Signal
	term    context.CancelFunc
	exited  chan struct{}
	err     error

	mu  sync.Mutex
	log bytes.Buffer
}

func (r *rig) launch() *served {
	ctx, cancel := context.WithCancel(context.Background())
	s := &served{t: r.t, admin: broker.Admin{StateDir: r.options.StateDir}, hangups: make(chan os.Signal), term: cancel, exited: make(chan struct{})}
	o := r.options
	o.Reload, o.Log = s.hangups, broker.NewLogger(s, 5, false)
	go func() {
		defer close(s.exited)
		s.err = broker.Serve(ctx, o)
	}()
	r.t.Cleanup(func() {
		r.driver.release()
		if _ = s.stop(); r.t.Failed() {
			log := s.logged()
			r.t.Log(log[max(0, len(log)-6000):])
		}
	})
	return s
}

// serve starts a broker and connects to it.
func (r *rig) serve() (*served, *caller) {
	r.t.Helper()
	s := r.launch()
	s.awaitLog("front open")
	s.awaitLog("config in force")
	return s, r.dial("front.sock")
}

func (s *served) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *served) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *served) awaitLog(text string) {
	s.t.Helper()
	eventually(s.t, "the log says "+text, func() bool { return strings.Contains(s.logged(), text) })
}

func (s *served) stop() error {
	s.term()
	return s.wait()
}

func (s *served) wait() error {
	select {
	case <-s.exited:
		return s.err
	case <-time.After(patience):
		s.t.Error("the broker did not exit")
		return errors.New("still running")
	}
}

// hangUp returns once a reload that began after the call has ended.
func (s *served) hangUp() {
	s.hangups <- syscall.SIGHUP
	s.hangups <- syscall.SIGHUP
}

func (s *served) status() report.Status {
	s.t.Helper()
	r, err := s.admin.Status(s.t.Context())
	must(s.t, err)
	return r
}

func (s *served) get(path string) (int, string) {
	s.t.Helper()
	s.awaitLog("serving metrics")
	address := regexp.MustCompile(`health checks" address=(\S+)`).FindStringSubmatch(s.logged())[1]
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, "http://"+address+path, nil)
	must(s.t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	must(s.t, err)
	body, err := io.ReadAll(response.Body)
	must(s.t, errors.Join(err, response.Body.Close()))
	return response.StatusCode, string(body)
}

func (s *served) wantMetric(line string) {
	s.t.Helper()
	if _, text := s.get("/metrics"); !strings.Contains(text, "\n"+line+"\n") {
		s.t.Errorf("the metrics lack %s", line)
	}
}

// caller has one connection and never makes another, as a CSI sidecar exits
// when its own ends.
type caller struct {
	t *testing.T
	csi.ControllerClient
}

func (r *rig) dial(name string) *caller {
	r.t.Helper()
	var first net.Conn
	eventually(r.t, name+" accepts", func() bool {
		first, _ = new(net.Dialer).DialContext(r.t.Context(), "unix", r.path(name))
		return first != nil
	})
	var used atomic.Bool
	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, errors.New("the caller's connection was closed")
			}
			return first, nil
		}))
	must(r.t, err)
	conn.Connect()
	r.t.Cleanup(func() { _ = conn.Close() })
	return &caller{r.t, csi.NewControllerClient(conn)}
}

func capability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
}

func (c *caller) attach(volume string) codes.Code {
	_, err := c.ControllerPublishVolume(c.t.Context(), &csi.ControllerPublishVolumeRequest{
		VolumeId: volume, NodeId: "node", VolumeCapability: capability(), Secrets: map[string]string{"password": password},
	})
	return status.Code(err)
}

// recodes reports whether the policy of the config recode acts.
func (c *caller) recodes() bool {
	c.t.Helper()
	code := c.attach("fail")
	if code != codes.Aborted && code != codes.Internal {
		c.t.Fatalf("a failing attach got %s", code)
	}
	return code == codes.Aborted
}

// create returns the error's text, which holds what the Wasm module says.
func (c *caller) create() string {
	_, err := c.CreateVolume(c.t.Context(), &csi.CreateVolumeRequest{Name: "new", VolumeCapabilities: []*csi.VolumeCapability{capability()}})
	return status.Convert(err).Message()
}

func (c *caller) hears(words string) bool { return strings.Contains(c.create(), words) }

// hang starts an attach and returns once the driver has it.
func (c *caller) hang(d *testDriver, volume string) <-chan codes.Code {
	c.t.Helper()
	result := make(chan codes.Code, 1)
	go func() { result <- c.attach(volume) }()
	select {
	case <-d.hanging:
	case code := <-result:
		c.t.Fatalf("the call did not reach the driver: %s", code)
	}
	return result
}
