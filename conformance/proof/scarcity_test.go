//go:build long

package proof

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

var starvedPods = flag.Int("starved-pods", 20, "how many pods start at once on a starved broker")

func TestG11AStarvedBrokerIsSlowAndNeverWrong(t *testing.T) {
	t.Parallel()
	group := harnesstest.Cgroup(t, "cpu")
	n := newNode(t)
	wasm := build(t, ".", "./testdata/referee", []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared", "-trimpath")
	n.startDriver(harness.DriverSpec{})
	n.startBroker(harness.BrokerSpec{Wrapper: group.Wrapper(), Policies: []string{
		// One period of the quota is longer than this timeout, so a decision that meets its end would be late by the wall clock.
		fmt.Sprintf("{name: wasm, wasm: %q, timeout: 40ms, settings: {name: wasm}}", wasm),
	}})
	n.connect()
	n.must(group.LimitCPU(10))
	var results []func() error
	for i := range *starvedPods {
		results = append(results, begin(func() error { return n.kubelet.Mount(n.ctx, inlinePod(fmt.Sprint("pod-", i))) }))
	}
	for _, result := range results {
		if err := result(); err != nil {
			t.Error(err)
		}
	}
	throttled, err := group.Get("cpu.stat", "nr_throttled")
	if n.must(err); throttled == 0 {
		t.Error("the broker was never starved")
	}

	looping := inlinePod("wasm." + publish + ".loop")
	if err := n.kubelet.Mount(n.ctx, looping); !strings.Contains(fmt.Sprint(err), "timeout of 40ms") {
		t.Errorf("a module that loops gives %v", err)
	}
	n.expectBypassFrees(func(ctx context.Context) error { return n.kubelet.Mount(ctx, looping) })
	n.must(group.LimitCPU(1000)) // even dying takes CPU
}

func TestG11AHugeErrorArrivesWholeAndLeavesNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-hunter2"
	text := strings.Repeat("mount failed with "+secret+". ", 28_000)
	withAndWithoutBroker(t, harness.DriverSpec{}, harness.BrokerSpec{Metrics: true, Flags: []string{"-v=5"}, Policies: []string{"retry"}}, func(n *node) {
		pod := inlinePod("web")
		pod.Volume.Secrets = map[string]string{"key": secret}
		n.cue(cue.Cue{Fault: cue.Fail, Method: publish, Times: 1, Message: text})
		if err := n.kubelet.Mount(n.ctx, pod); status.Convert(err).Message() != text {
			n.t.Errorf("got %.100v", err)
		}
		if n.broker != nil {
			n.t.Logf("the broker has used %.2f s of CPU", n.sample("process_cpu_seconds_total"))
			explained, err := n.broker.Command(n.ctx, "explain", pod.Volume.ID)
			n.must(err)
			if shown := n.broker.Output() + string(explained); strings.Contains(shown, "hunt") || strings.Contains(shown, "ter2") || len(shown) > 64<<10 {
				n.t.Errorf("the log and explain have %d bytes, or a part of the secret", len(shown))
			}
		}
		n.expectPodsStart()
	})
}

func TestG11HugeRequestsAreReadOneAtATime(t *testing.T) {
	const size, atOnce = 60 << 20, 4
	n := newNode(t)
	n.startDriver(harness.DriverSpec{Flags: []string{"--cue", "{fault: hang, method: " + stage + "}"}})
	n.startBroker(harness.BrokerSpec{Wrapper: []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, n.Path("pid")}, Policies: allBuiltins()})
	n.connect()
	volumeContext := map[string]string{"huge": strings.Repeat("x", size)}
	var results []func() error
	for i := range atOnce {
		results = append(results, begin(func() error {
			_, err := csi.NewNodeClient(n.conn).NodeStageVolume(n.ctx, &csi.NodeStageVolumeRequest{
				VolumeId: fmt.Sprint("unknown-", i), StagingTargetPath: n.Path("kubelet", fmt.Sprint(i)),
				VolumeCapability: caller.Volume{}.Capability(), VolumeContext: volumeContext,
			})
			return err
		}))
	}
	n.wait("the driver to have one", func() bool { return len(n.received()) > 0 })
	n.promptly("a pod's start", func(ctx context.Context) error { return n.kubelet.Mount(ctx, inlinePod("first")) })
	n.cue()
	for _, result := range results {
		if err := result(); !caller.Final(err) || status.Code(err) == codes.Internal {
			t.Errorf("want the driver's refusal, got %.200v", err)
		}
	}
	n.expectBypassFrees(func(ctx context.Context) error { return n.kubelet.Mount(ctx, inlinePod("bypassed")) })

	peak, err := peakMemory(n.Path("pid"))
	n.must(err)
	t.Logf("the broker's memory peaked at %d MiB", peak>>20)
	// Held together, their bytes and their decoded forms alone would take this much.
	if peak >= 2*size*atOnce {
		t.Error("the requests were in memory together")
	}
}

func peakMemory(pidFile string) (bytes int, err error) {
	pid, err := os.ReadFile(pidFile)
	if err != nil {
		return 0, err
	}
	text, readErr := os.ReadFile(filepath.Join("/proc", strings.TrimSpace(string(pid)), "status"))
	_, peak, _ := strings.Cut(string(text), "VmHWM:")
	_, err = fmt.Sscan(peak, &bytes)
	return bytes << 10, errors.Join(readErr, err)
}

func TestG11AModuleLoadsWhileItsCacheIsFrozen(t *testing.T) {
	t.Parallel()
	n := newDiskNode(t)
	wasm := build(t, ".", "./testdata/referee", []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared", "-trimpath")
	n.startBroker(n.spec)
	n.connect()
	n.freeze()
	n.spec.Instances = []string{n.Path("csi", "*.sock")}
	n.spec.Policies = []string{fmt.Sprintf("{name: wasm, wasm: %q, settings: {name: wasm}}", wasm)}
	n.must(n.broker.Configure(n.spec))
	n.wait("the module to load", func() bool { return strings.Contains(n.broker.Output(), "policy=wasm") })
	pods := 0
	n.wait("the module to decide", func() bool {
		pods++
		n.start(fmt.Sprint("pod-", pods))
		return strings.Contains(n.broker.Output(), "seen by wasm")
	})
}
