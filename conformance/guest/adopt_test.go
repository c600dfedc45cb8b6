//go:build guest

package guest

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cgroup"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

// adopter is a node that has a driver that takes a leftover mount for finished work, and a broker with the default cgroup and callers.
type adopter struct {
	*harness.Rig
	t       *testing.T
	ctx     context.Context //nolint:containedctx // a node lives for one test
	driver  *harness.Driver
	broker  *harness.Broker
	dialer  *harness.Dialer
	kubelet *caller.Kubelet
}

func newAdopter(t *testing.T) *adopter {
	t.Helper()
	// kubelet is somewhere below the root, as under systemd.
	group := harnesstest.Cgroup(t, cgroup.Unified)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	n := &adopter{Rig: suite.Rig(t), t: t, ctx: ctx}
	must(t, os.WriteFile(n.Backend.Content(), []byte("content"), 0o600))
	endpoint := n.Endpoint(driver.Name)
	var err error
	n.driver, err = n.StartDriver(ctx, harness.DriverSpec{Socket: endpoint, Propagation: harness.Bidirectional, Flags: []string{"--habits", "trustMount"}})
	must(t, err)
	registrar := &caller.Registrar{Name: driver.Name, Endpoint: endpoint}
	must(t, registrar.Start(ctx, n.PluginRegistry()))
	t.Cleanup(registrar.Stop)
	n.dialer, err = n.StartDialer(ctx, "kubelet", group.Wrapper(), harness.NodeNamespace)
	must(t, err)
	n.kubelet = caller.NewKubelet(endpoint, n.Path("kubelet"))
	n.kubelet.Conn = caller.Anew{Socket: endpoint, Options: []grpc.DialOption{
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return n.dialer.Dial(endpoint) }),
	}}

	// The chart mounts the cgroup read-only.
	spec := n.Adopting("", "{profile: auto}")
	spec.Wrapper = append([]string{"/bin/sh", "-c", `mount -o remount,bind,ro /sys/fs/cgroup && exec "$@"`, "sh"}, spec.Wrapper...)
	n.broker, err = n.LaunchBroker(ctx, spec)
	must(t, err)
	return n
}

func (n *adopter) goesDirect() bool {
	n.t.Helper()
	direct, err := n.dialer.GoesDirect(n.driver.Socket)
	must(n.t, err)
	return direct
}

// startPod has the first publish fail after its mount, and reports whether the pod starts with its data all the same.
func (n *adopter) startPod(name string) (filled bool) {
	n.t.Helper()
	pod := caller.Pod{Name: name, Inline: true, Volume: caller.Volume{ID: name, Context: map[string]string{driver.FillKey: "true"}}}
	must(n.t, n.driver.Cue(n.ctx, cue.Cue{Fault: cue.FailAfterMount, Method: "NodePublishVolume", Times: 1}))
	if n.kubelet.Mount(n.ctx, pod) != nil {
		must(n.t, n.kubelet.Mount(n.ctx, pod))
	}
	_, err := os.Stat(filepath.Join(n.kubelet.Target(pod), driver.ContentFile))
	must(n.t, n.kubelet.Delete(n.ctx, pod))
	return err == nil
}

func (n *adopter) expectWords(text string, words ...string) {
	n.t.Helper()
	for _, word := range words {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), word) {
			n.t.Errorf("%q is not in:\n%s", word, text)
		}
	}
}

func TestTheBrokerAdoptsOrSaysWhyItCannot(t *testing.T) {
	n, hasHook := newAdopter(t), harnesstest.KernelRedirects(t)
	reason, attached, said := "", 1, []string{"through the broker"}
	if !hasHook {
		reason, attached, said = "not-attached", 0, []string{"Linux 6.7 or later", "use the sidecar"}
	}
	_, err := n.broker.AwaitReason(n.ctx, driver.Name, reason)
	must(t, err)
	if direct, cured := n.goesDirect(), n.startPod("web"); direct == hasHook || cured != hasHook {
		t.Errorf("calls go direct: %t, and a half-finished publish is cured: %t", direct, cured)
	}

	status, err := n.broker.Command(n.ctx, "status")
	must(t, err)
	n.expectWords(string(status), said...)
	diagnosis, err := n.broker.Command(n.ctx, "doctor")
	if (err == nil) != hasHook {
		t.Errorf("doctor ended with %v for:\n%s", err, diagnosis)
	}
	if !hasHook {
		n.expectWords(string(diagnosis), said...)
	}
	metrics, err := n.broker.Metrics(n.ctx)
	must(t, err)
	n.expectWords(metrics, fmt.Sprint("csiward_adopt_attached ", attached), fmt.Sprintf("csiward_adopted{driver_name=%q,reason=%q} %d", driver.Name, reason, attached))
	_, err = n.broker.Command(n.ctx, "health", "--ready")
	must(t, err)
	held, err := n.broker.Capabilities()
	if must(t, err); len(held) > 0 {
		t.Errorf("the broker keeps %q", held)
	}

	n.broker.Kill()
	if !n.goesDirect() || n.startPod("next") {
		t.Error("calls do not go as with no broker")
	}
}
