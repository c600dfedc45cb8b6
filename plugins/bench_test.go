package plugins_test

import (
	"slices"
	"testing"
	"time"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// publish is an event of the size that kubelet's NodePublishVolume makes.
func publish() *policy.Event {
	const pod = "0b6f4a3e-6f0c-4c0e-9d55-3f1f7c1b2a90"
	return &policy.Event{
		Phase: policy.Phase_BEFORE, Method: policy.NodePublishVolume, Kind: policy.Kind_CHANGE, Attempt: 1, TimeLeftMs: 120_000,
		Driver: &policy.Driver{Name: "disk.csi.example.com", Version: "v1.2.3", NodeCapabilities: []string{"STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME"}},
		Request: &policy.Request{
			VolumeId: "echo", Name: "a reason for people", FsType: "ext4", MountFlags: []string{"noatime"},
			AccessMode: policy.AccessMode_SINGLE_NODE_WRITER, AccessType: policy.AccessType_FILESYSTEM,
			StagingPath:    "/var/lib/kubelet/plugins/kubernetes.io/csi/disk.csi.example.com/" + pod + "/globalmount",
			TargetPath:     "/var/lib/kubelet/pods/" + pod + "/volumes/kubernetes.io~csi/pvc-" + pod + "/mount",
			PublishContext: map[string]string{"devicePath": "/dev/xvdba"},
			VolumeContext: map[string]string{
				"csi.storage.k8s.io/pod.name": "web-0", "csi.storage.k8s.io/pod.namespace": "team-a", "csi.storage.k8s.io/pod.uid": pod,
				"csi.storage.k8s.io/serviceAccount.name": "default", "csi.storage.k8s.io/ephemeral": "false",
			},
		},
	}
}

func benchmarkDecide(b *testing.B, m plugins.Module) {
	b.Helper()
	var took []time.Duration
	for event := publish(); b.Loop(); {
		began := time.Now()
		d, err := m.Decide(b.Context(), event)
		if took = append(took, time.Since(began)); d.GetReason() != event.GetRequest().GetName() {
			b.Fatalf("got %q, %v", d.GetReason(), err)
		}
	}
	slices.Sort(took)
	b.ReportMetric(float64(took[len(took)/2]), "median-ns")
}

func BenchmarkDecideBuiltin(b *testing.B) {
	m, err := plugins.OpenBuiltin(compiledIn{}, plugins.Options{})
	must(b, err)
	benchmarkDecide(b, m)
}

func BenchmarkDecideWasmGo(b *testing.B) { benchmarkDecide(b, wasmHost.open(b, plugins.Options{})) }

func BenchmarkDecideExec(b *testing.B) { benchmarkDecide(b, execHost.open(b, plugins.Options{})) }

func BenchmarkOpen(b *testing.B) {
	wasmHost.open(b, plugins.Options{}) // fills the cache
	for _, c := range []struct {
		name, cache string
		host
	}{{"wasm-cold", "", wasmHost}, {"wasm-cached", shared, wasmHost}, {"exec", shared, execHost}} {
		b.Run(c.name, func(b *testing.B) {
			for path := c.unruly(b); b.Loop(); {
				m, err := c.opener(b.Context(), path, plugins.Options{CacheDir: c.cache})
				must(b, err)
				must(b, m.Close())
			}
		})
	}
}
