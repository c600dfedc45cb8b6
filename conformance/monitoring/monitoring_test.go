//go:build promtool

package monitoring

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

const publish = "NodePublishVolume"

var suite harnesstest.Suite

func TestMain(m *testing.M) { os.Exit(suite.Main(m)) }

func start(t *testing.T, rig *harness.Rig, spec harness.BrokerSpec) (*harness.Driver, *harness.Broker) {
	t.Helper()
	must(t, os.WriteFile(rig.Backend.Content(), []byte("v1"), 0o600))
	driver, err := rig.StartDriver(t.Context(), harness.DriverSpec{})
	must(t, err)
	spec.Instances, spec.Metrics = []string{driver.Socket}, true
	broker, err := rig.StartBroker(t.Context(), spec)
	must(t, err)
	return driver, broker
}

// container is the first target of a sidecar in a DaemonSet, with some of its labels changed.
func container(pod, address string, changes ...string) target {
	labels := map[string]string{"__meta_kubernetes_namespace": "storage"}
	pairs := slices.Concat([]string{
		"name", pod, "node_name", "node-a", "controller_kind", "DaemonSet", "controller_name", "disk-node",
		"container_name", "csiward", "container_port_name", "csiward-http",
	}, changes)
	for pair := range slices.Chunk(pairs, 2) {
		labels["__meta_kubernetes_pod_"+pair[0]] = pair[1]
	}
	return target{[]string{address}, labels}
}

func TestThePodMonitorFindsEachSidecarAndNothingElse(t *testing.T) {
	t.Parallel()
	rig := suite.Rig(t)
	_, broker := start(t, rig, harness.BrokerSpec{})
	_, port, err := net.SplitHostPort(broker.HTTPAddress())
	must(t, err)
	// It stands for the bare address that a container without ports is given, and for the driver's own port.
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	elsewhere := other.Listener.Addr().String()
	const annotation = "annotation_csiward_http_port"

	p := startPrometheus(t, rig, []target{
		container("node", broker.HTTPAddress()),
		container("controller", broker.HTTPAddress(), "controller_kind", "ReplicaSet", "controller_name", "disk-controller-5d8f7c9b6"),
		container("host", elsewhere, "container_port_name", "", "ip", "127.0.0.1", annotation, port),
		container("host-ipv6", elsewhere, "container_port_name", "", "ip", "::ffff:127.0.0.1", annotation, port),
		container("no-metrics", elsewhere, "container_port_name", "", "ip", "127.0.0.1"),
		container("the-driver", elsewhere, "container_name", "driver", "container_port_name", "", "ip", "127.0.0.1", annotation, port),
		container("the-chart", elsewhere, "container_port_name", "http"),
	})
	p.waitFor(`count(up{job="csiward", node="node-a"} == 1) == 4`)
	got := map[string]string{}
	for _, target := range get[struct {
		ActiveTargets []struct{ Labels map[string]string }
	}](p, "targets").ActiveTargets {
		got[target.Labels["pod"]] = target.Labels["workload"]
	}
	want := map[string]string{"node": "disk-node", "controller": "disk-controller", "host": "disk-node", "host-ipv6": "disk-node"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the workloads of the pods that are scraped (-want +got):\n%s", diff)
	}
}

// An alert counts once it is pending. promtool's tests cover how long each must last.
func TestTheDashboardAndTheAlertsFollowABroker(t *testing.T) {
	t.Parallel()
	rig := suite.Rig(t)
	driver, broker := start(t, rig, harness.BrokerSpec{Policies: []string{
		"{use: retry}", "{use: rollback, mode: observe}", "{use: hold, settings: {codes: [Internal], after: 2}}", "{use: health, settings: {every: 1s}}",
	}})
	kubelet := caller.NewKubelet(broker.Socket, rig.Path("kubelet"))
	pod := func(name string) caller.Pod {
		return caller.Pod{Name: name, Inline: true, Volume: caller.Volume{ID: "vol-" + name}}
	}
	must(t, kubelet.Mount(t.Context(), pod("first")))

	p, d := startPrometheus(t, rig, []target{container("node", broker.HTTPAddress())}), readDashboard(t)
	config, err := os.ReadFile(broker.ConfigFile)
	must(t, err)
	p.waitFor(fmt.Sprintf(`csiward_config_info{sha256="%x"} == 1`, sha256.Sum256(config)))
	p.waitFor(`workload:csiward:nodes{workload="disk-node"} == 1`)
	choices := d.choices(p)
	d.expectStats(p, choices[0], map[string]float64{"Brokers": 1})
	p.expectAlerts()

	must(t, driver.Cue(t.Context(),
		cue.Cue{Fault: cue.Fail, Method: publish, VolumeID: "vol-passing", Code: cue.Code(codes.Unavailable), Times: 1},
		cue.Cue{Fault: cue.FailAfterMount, Method: publish, VolumeID: "vol-failing"}))
	must(t, kubelet.Mount(t.Context(), pod("passing")))
	// A rate needs a sample from before the failures that it counts.
	for round := range 2 {
		for range 4 {
			if kubelet.Mount(t.Context(), pod("failing")) == nil {
				t.Fatal("the failing volume was mounted")
			}
		}
		p.waitFor(fmt.Sprintf(`sum(csiward_operations_seconds_count{grpc_status_code!="OK"}) >= %d`, 4*(round+1)))
	}
	must(t, syscall.Unmount(kubelet.Target(pod("first")), 0))
	sick := map[string]float64{"Brokers": 1, "Failing volumes": 1, "Held volumes": 1, "Sick mounts": 1}
	alerts := []string{"CsiwardCallsFailing", "CsiwardMountsSick", "CsiwardVolumesFailing", "CsiwardVolumesHeld"}
	p.expectAlerts(alerts...)
	for _, variables := range choices {
		d.expectStats(p, variables, sick)
		p.eventually("data in every panel", func() error { return d.check(p, variables) })
	}

	must(t, driver.Signal(syscall.SIGSTOP))
	waiting, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	go func() { _ = kubelet.Mount(waiting, pod("frozen")) }() // it ends with an error, when the broker does
	p.waitFor(`ALERTS{alertname="CsiwardDriverFrozen"}`)
	sick["Drivers away or frozen"] = 1
	d.expectStats(p, choices[0], sick)

	broker.Kill()
	p.expectAlerts("CsiwardBrokerSilent", "CsiwardCallsFailing", "CsiwardNotScraped") // the failures are still recent
}

func TestABrokerThatIsPassedByAndThenHasASickDisk(t *testing.T) {
	t.Parallel()
	rig := suite.Rig(t)
	disk := rig.Path("disk")
	must(t, os.Mkdir(disk, 0o700))
	must(t, syscall.Mount("state", disk, "tmpfs", 0, "size=4m"))
	driver, broker := start(t, rig, harness.BrokerSpec{StateDir: disk})
	p, d := startPrometheus(t, rig, []target{container("node", broker.HTTPAddress())}), readDashboard(t)
	p.waitFor("csiward_front_open == 1")
	p.expectAlerts()

	// This is kubelet after the driver's own manifest has been applied again.
	dir := rig.Path("kubelet/pods/web/volumes/kubernetes.io~csi/data")
	must(t, os.MkdirAll(dir, 0o750))
	must(t, os.WriteFile(filepath.Join(dir, "vol_data.json"), []byte(`{"driverName": "fault.csiward.io", "volumeHandle": "vol-web"}`), 0o600))
	direct, err := caller.Dial(driver.Socket)
	must(t, err)
	defer direct.Close()
	_, err = csi.NewNodeClient(direct).NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: "vol-web", TargetPath: filepath.Join(dir, "mount"), VolumeCapability: caller.Volume{}.Capability(),
		VolumeContext: map[string]string{"csi.storage.k8s.io/ephemeral": "true"},
	})
	must(t, err)
	p.eventually("doctor's finding", func() error {
		// The broker looks once a minute, and at once for doctor.
		if out, _ := broker.Command(t.Context(), "doctor", "-o", "json"); !bytes.Contains(out, []byte("past-broker")) { // a finding exits 1
			return fmt.Errorf("doctor says %s", out)
		}
		return nil
	})
	p.expectAlerts("CsiwardBrokerPassedBy")

	if err := os.WriteFile(filepath.Join(disk, "filler"), make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	p.waitFor(`ALERTS{alertname="CsiwardStateNotWritable", alertstate="firing"}`)
	d.expectStats(p, d.choices(p)[0], map[string]float64{"Brokers": 1, "Passed by": 1, "Sick state directories": 1})
}

// expectAlerts waits until just these are pending or firing, and every rule has been evaluated without an error.
func (p *prometheus) expectAlerts(want ...string) {
	p.t.Helper()
	p.eventually("the alerts", func() error {
		var got []string
		for _, group := range get[struct {
			Groups []struct {
				Rules []struct{ Name, State, Health, LastError string }
			}
		}](p, "rules").Groups {
			for _, rule := range group.Rules {
				if rule.Health != "ok" {
					return fmt.Errorf("%s is %s: %s", rule.Name, rule.Health, rule.LastError)
				}
				if rule.State == "pending" || rule.State == "firing" {
					got = append(got, rule.Name)
				}
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return nil
	})
}
