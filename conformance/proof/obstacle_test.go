//go:build long

package proof

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// stuckAfter turns a blocked call into a failure. It is far above the 2 s that G11 gives,
// since the machine may be busy, and below every timeout that could free the call instead.
const stuckAfter = 20 * time.Second

// withAndWithoutBroker runs the same steps on two nodes, one of which has a broker.
func withAndWithoutBroker(t *testing.T, driver harness.DriverSpec, broker harness.BrokerSpec, steps func(*node)) {
	t.Helper()
	for name, brokered := range map[string]bool{"direct": false, "brokered": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			n.startDriver(driver)
			if brokered {
				n.startBroker(broker)
			}
			n.connect()
			steps(n)
		})
	}
}

// promptly runs a step that nothing may block, and logs how long it took.
func (n *node) promptly(what string, step func(context.Context) error) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.ctx, stuckAfter)
	defer cancel()
	began := time.Now()
	if err := step(ctx); err != nil {
		n.t.Fatalf("%s: %v", what, err)
	}
	n.t.Logf("%s took %s", what, time.Since(began).Round(time.Millisecond))
}

// expectPodsStart starts a pod, and with a broker another under a full bypass.
func (n *node) expectPodsStart() {
	n.t.Helper()
	n.promptly("a pod's start", func(ctx context.Context) error { return n.kubelet.Mount(ctx, inlinePod("first")) })
	if n.broker != nil {
		n.expectBypassFrees(func(ctx context.Context) error { return n.kubelet.Mount(ctx, inlinePod("bypassed")) })
	}
}

func (n *node) expectBypassFrees(step func(context.Context) error) {
	n.t.Helper()
	n.promptly("bypass on, and a pod's start", func(ctx context.Context) error {
		if _, err := n.broker.Command(ctx, "bypass", "on"); err != nil {
			return err
		}
		return step(ctx)
	})
}

// sample returns the value of a metric that has no labels.
func (n *node) sample(name string) float64 {
	n.t.Helper()
	_, rest, _ := strings.Cut(n.metrics(), "\n"+name+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	n.must(err)
	return value
}

func TestG11AnUnreadLogBlocksNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(harness.DriverSpec{})
	n.must(syscall.Mkfifo(n.Path("stderr"), 0o600))
	pipe, err := os.OpenFile(n.Path("stderr"), os.O_RDWR, 0)
	n.must(err)
	defer pipe.Close()
	spec := harness.BrokerSpec{
		Metrics: true, Flags: []string{"-v=5"}, Policies: []string{"retry"}, Wrapper: []string{"sh", "-c", `exec "$@" 2>"$0"`, pipe.Name()},
	}
	n.startBroker(spec)
	n.connect()
	overflow := func() {
		request := &csi.NodeGetVolumeStatsRequest{VolumeId: strings.Repeat("v", 4000), VolumePath: "/" + strings.Repeat("p", 4000)}
		for i := range 300 {
			ctx, cancel := context.WithTimeout(n.ctx, stuckAfter)
			_, err := csi.NewNodeClient(n.conn).NodeGetVolumeStats(ctx, request)
			if cancel(); !caller.Final(err) {
				t.Fatalf("call %d: want the driver's refusal, got %.200v", i, err)
			}
		}
	}
	overflow()
	n.expectPodsStart()
	if n.sample("csiward_log_dropped_total") == 0 {
		t.Error("no line counts as dropped")
	}
	n.promptly("shutdown", n.broker.Stop)

	n.promptly("a start on the full pipe", func(ctx context.Context) (err error) {
		spec.Instances = []string{n.driver.Socket}
		n.broker, err = n.StartBroker(ctx, spec)
		return err
	})
	n.connect()
	overflow()
	n.must(pipe.SetReadDeadline(time.Now().Add(stuckAfter)))
	for lines := bufio.NewScanner(pipe); !strings.Contains(lines.Text(), "lines were dropped"); {
		if !lines.Scan() {
			t.Fatalf("the log never says that it lost lines: %v", lines.Err())
		}
	}
}

func TestG11AHungCapabilityCallKeepsNoPodWaiting(t *testing.T) {
	t.Parallel()
	driver := harness.DriverSpec{Flags: []string{"--cue", "{fault: hang, method: ControllerGetCapabilities}"}}
	withAndWithoutBroker(t, driver, harness.BrokerSpec{Policies: []string{"rollback"}}, func(n *node) {
		n.expectPodsStart()
		capabilities := begin(func() error {
			_, err := csi.NewControllerClient(n.conn).ControllerGetCapabilities(n.ctx, &csi.ControllerGetCapabilitiesRequest{})
			return err
		})
		n.cue()
		n.must(capabilities())
	})
}

func TestG11AbandonedCallsLeaveRoomForOthers(t *testing.T) {
	t.Parallel()
	const stats = "NodeGetVolumeStats"
	driver := harness.DriverSpec{Flags: []string{"--max-streams", "100", "--cue", "{fault: hang, method: " + stats + "}"}}
	withAndWithoutBroker(t, driver, harness.BrokerSpec{Policies: []string{"retry"}}, func(n *node) {
		const hung = 110
		ctx, abandon := context.WithCancel(n.ctx)
		defer abandon()
		var results []func() error
		for i := range hung {
			conn, err := caller.Dial(strings.TrimPrefix(n.conn.Target(), "unix://")) // as kubelet does for each call
			n.must(err)
			defer conn.Close()
			results = append(results, begin(func() error {
				_, err := csi.NewNodeClient(conn).NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: fmt.Sprint(i), VolumePath: "/gone"})
				return err
			}))
		}
		n.promptly("sending the calls", func(ctx context.Context) error {
			return harness.Wait(ctx, "the driver to have them all", func() (bool, error) {
				calls, err := n.Calls()
				return len(calls.Where(func(c calllog.Call) bool { return c.Method == stats })) == hung, err
			})
		})
		abandon()
		for _, result := range results {
			if err := result(); status.Code(err) != codes.Canceled {
				n.t.Fatalf("a hung call ended with %v", err)
			}
		}
		n.expectPodsStart()
	})
}

func TestG11ABypassTakesAVolumeFromAHungOlderInstance(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, harness.DriverSpec{}, harness.BrokerSpec{Policies: []string{"rollback"}}, func(n *node) {
		pod := inlinePod("web")
		n.cue(cue.Cue{Fault: cue.Hang, Method: publish})
		ctx, abandon := context.WithCancel(n.ctx)
		lost := begin(func() error { return n.kubelet.Mount(ctx, pod) })
		n.wait("the old instance to have the publish", func() bool { return len(n.received()) > 0 })
		abandon()
		_ = lost() // cancelled
		n.must(n.driver.Signal(syscall.SIGSTOP))

		if n.broker == nil {
			n.startDriver(harness.DriverSpec{Instance: "new", Socket: n.driver.Socket})
			n.promptly("the pod's start", func(ctx context.Context) error { return n.kubelet.Mount(ctx, pod) })
			return
		}
		old := n.nextServing("")
		n.startDriver(harness.DriverSpec{Instance: "new", Socket: n.driver.Socket})
		n.nextServing(old)
		held, release := context.WithCancel(n.ctx)
		defer release()
		waiting := begin(func() error { return n.kubelet.Mount(held, pod) })
		n.wait("the repeat to wait for the old instance", func() bool {
			running, err := n.broker.Running(n.ctx)
			n.must(err)
			return len(running) == 1 && running[0].Method == publish && running[0].AgeSeconds > 0.5
		})
		n.expectBypassFrees(func(ctx context.Context) error {
			defer context.AfterFunc(ctx, release)()
			return waiting()
		})
		n.promptly("the pod's end", func(ctx context.Context) error { return n.kubelet.Delete(ctx, pod) })
	})
}

func TestG11AnAPIServerThatShedsLoadIsLeftAlone(t *testing.T) {
	t.Parallel()
	const retryAfter = 3 * time.Second
	type request struct {
		at    time.Time
		query string
	}
	requests := make(chan request, 100)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- request{time.Now(), r.URL.RawQuery}
		if r.URL.Query().Has("continue") {
			w.Header().Set("Retry-After", fmt.Sprint(retryAfter.Seconds()))
			http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
			return
		}
		fmt.Fprint(w, `{"metadata": {"resourceVersion": "1", "continue": "second"}, "items": []}`)
	}))
	t.Cleanup(api.Close)
	n := newNode(t)
	kubeconfig := "{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}"
	n.must(os.WriteFile(n.Path("kubeconfig"), fmt.Appendf(nil, kubeconfig, api.URL), 0o600))
	n.startDriver(harness.DriverSpec{})
	n.startBroker(harness.BrokerSpec{
		Wrapper: []string{"env", "KUBECONFIG=" + n.Path("kubeconfig")}, Settings: []string{"kubernetes: {volumes: true}"}, Policies: []string{"retry"},
	})
	n.connect()
	n.expectPodsStart()
	n.wait("a repeated request", func() bool { return len(requests) >= 3 })
	<-requests
	if refused, next := <-requests, <-requests; next.query != refused.query || next.at.Sub(refused.at) < retryAfter {
		t.Errorf("%s after %q was refused came %q", next.at.Sub(refused.at), refused.query, next.query)
	}
}
