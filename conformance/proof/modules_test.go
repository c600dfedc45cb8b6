//go:build long

package proof

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

const agentSocket = "agent.sock"

// spiffeNode runs the real SPIFFE driver behind a broker with the referee twice: as Wasm and as a go-plugin program.
func spiffeNode(t *testing.T) *node {
	t.Helper()
	n := newNode(t)
	spiffe := build(t, "../../.ci/tools", "github.com/spiffe/spiffe-csi/cmd/spiffe-csi-driver", nil)
	wasm := build(t, ".", "./testdata/referee", []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared", "-trimpath")
	program := build(t, ".", "./testdata/referee", nil)
	n.must(os.Mkdir(n.Path("agent"), 0o750))
	n.must(os.WriteFile(n.Path("agent", agentSocket), nil, 0o600))
	_, err := n.Start("spiffe", []string{
		spiffe, "-node-id", nodeID, "-csi-socket-path", n.Path("csi", "spiffe.sock"), "-workload-api-socket-dir", n.Path("agent"),
	}, harness.Bidirectional)
	n.must(err)
	n.startBroker(harness.BrokerSpec{Metrics: true, Propagation: harness.HostToContainer, Policies: []string{
		// A loop costs this timeout; a sound decision must meet it on a busy machine.
		fmt.Sprintf("{name: wasm, wasm: %q, timeout: 4s, settings: {name: wasm}}", wasm),
		fmt.Sprintf("{name: plugin, exec: %q, timeout: 5m, settings: {name: plugin}}", program),
		"retry", "rollback",
	}})
	n.connect()
	return n
}

func spiffePod(id string) caller.Pod {
	return caller.Pod{Name: id, Inline: true, Readonly: true, Volume: caller.Volume{ID: id}}
}

func (n *node) expectPublished(pod caller.Pod, want bool) {
	n.t.Helper()
	target := n.kubelet.Target(pod)
	mounted, err := mounts.At(target)
	n.must(err)
	if _, err := os.Stat(filepath.Join(target, agentSocket)); mounted != want || (err == nil) != want {
		n.t.Errorf("%s: mounted is %t, and the agent's socket gives %v; want published to be %t", pod.Name, mounted, err, want)
	}
}

// expectSound takes a volume through its life, with both modules deciding on both calls.
func (n *node) expectSound(id string) {
	n.t.Helper()
	pod := spiffePod(id)
	n.must(n.kubelet.Mount(n.ctx, pod))
	n.expectPublished(pod, true)
	n.must(n.kubelet.Delete(n.ctx, pod))
	n.expectPublished(pod, false)
	for _, method := range []string{publish, unpublish} {
		for _, module := range []string{"wasm", "plugin"} {
			if !hasLine(n.broker.Output(), "method="+method, "volume="+id+" ", "policy="+module, "seen by "+module) {
				n.t.Errorf("%s did not decide on %s of %s", module, method, id)
			}
		}
	}
}

// misbehave makes the call on which the module does the act, and returns its result.
func (n *node) misbehave(pod caller.Pod, method, act string) error {
	n.t.Helper()
	call := n.kubelet.Mount
	if method == unpublish {
		n.must(n.kubelet.Mount(n.ctx, pod))
		n.expectPublished(pod, true)
		call = n.kubelet.Delete
	}
	result := begin(func() error { return call(n.ctx, pod) })
	var process []string
	announcement := regexp.MustCompile(regexp.QuoteMeta(pod.Volume.ID) + ` is in process (\d+)\.`)
	n.wait("the module to begin", func() bool {
		process = announcement.FindStringSubmatch(n.broker.Output())
		return process != nil
	})
	n.expectSound("beside-" + pod.Name)
	if act == "wait" {
		pid, err := strconv.Atoi(process[1])
		n.must(err)
		n.must(syscall.Kill(pid, syscall.SIGKILL))
	}
	return result()
}

func TestModulesInFrontOfTheSPIFFEDriver(t *testing.T) {
	t.Parallel()
	n := spiffeNode(t)
	n.expectSound("first")
	for _, module := range []string{"wasm", "plugin"} {
		pod := spiffePod(module + "." + publish + ".reject")
		if err := n.kubelet.Mount(n.ctx, pod); status.Code(err) != codes.PermissionDenied || !strings.Contains(err.Error(), "refused by "+module) {
			t.Errorf("a publish that %s rejects got %v", module, err)
		}
		n.expectPublished(pod, false)
	}

	resident := spiffePod("resident")
	n.must(n.kubelet.Mount(n.ctx, resident))
	for _, fault := range []struct{ module, act string }{{"wasm", "loop"}, {"wasm", "trap"}, {"wasm", "hog"}, {"plugin", "wait"}} {
		for _, method := range []string{publish, unpublish} {
			pod := spiffePod(fault.module + "." + method + "." + fault.act)
			err := n.misbehave(pod, method, fault.act)
			if method == unpublish && err != nil {
				t.Errorf("%s: the unpublish was blocked: %v", pod.Name, err)
			}
			if method == publish && (status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), strconv.Quote(fault.module))) {
				t.Errorf("%s: got %v, want UNAVAILABLE with the policy's name", pod.Name, err)
			}
			if !hasLine(n.broker.Output(), "module failed", "volume="+pod.Volume.ID+" ", "policy="+fault.module) {
				t.Errorf("%s: the failure was not logged", pod.Name)
			}
			n.expectPublished(pod, false)
			n.expectSound("after-" + pod.Name)
		}
	}
	n.expectPublished(resident, true)
	if failures := strings.Count(n.broker.Output(), `msg="module failed"`); failures != 8 {
		t.Errorf("%d decisions failed, want only the 8 that were told to", failures)
	}
}
