//go:build long

package proof

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// The tests in this file show where retry, deadline, rollback and attachments hold back.

func TestOneVolumeKillsTheDriver(t *testing.T) {
	t.Parallel()
	spec := withHabits("noBlock")
	withAndWithoutBroker(t, spec, enforcing("{use: retry, settings: {attempts: 5, backoff: 1ms}}"), func(n *node) {
		pod := n.newPod("huge", caller.Volume{})
		cues, deadly := n.Path("cues.yaml"), spec
		n.must(os.WriteFile(cues, fmt.Appendf(nil, "[{fault: outOfMemory, method: %s, volumeId: %s}]", stage, pod.Volume.ID), 0o600))
		deadly.Flags = append([]string{"--cues", cues}, spec.Flags...)
		n.restartDriver(deadly)
		// crashes starts the pod once, and restarts the driver as often as it dies.
		crashes := func() (count int, err error) {
			before, ended := len(n.received().To(stage)), make(chan error, 1)
			go func() { ended <- n.mount(pod) }()
			n.wait("the start to end", func() bool {
				if n.driver.Exited() {
					count++
					n.startDriver(deadly)
				}
				return len(ended) > 0 && count >= max(1, len(n.received().To(stage))-before)
			})
			return count, <-ended
		}
		want := []int{1, 1}
		if n.broker != nil {
			want[0] = 2
		}
		for _, want := range want {
			got, err := crashes()
			if got != want || err == nil || n.broker != nil && !strings.Contains(err.Error(), "last two deaths") {
				n.t.Fatalf("the pod's start killed the driver %d times, want %d; it ended with %v", got, want, err)
			}
		}
		n.expectWorks(caller.Pod{Name: "other", Inline: true, Volume: caller.Volume{ID: "other"}})
	})
}

func TestAnUnpublishHangsAfterItsMountHasGone(t *testing.T) {
	t.Parallel()
	broker := enforcing("deadline", "{use: errors, match: {methods: [NodeUnpublishVolume]}, settings: {rules: [{codes: [Aborted], message: pending, to: OK}]}}")
	withAndWithoutBroker(t, withHabits("noStage"), broker, func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		n.expectWorks(pod)
		n.cue(cue.Cue{Fault: cue.HangAfter, Method: unpublish})
		n.giveUpAtDriver(unpublish, func(ctx context.Context) error { return n.kubelet.Delete(ctx, pod) })
		n.wait("the mount to go", func() bool {
			_, err := os.Lstat(n.kubelet.Target(pod))
			return err != nil
		})
		ctx, cancel := context.WithTimeout(n.ctx, stuckAfter)
		defer cancel()
		if err := n.kubelet.Delete(ctx, pod); (err == nil) != (n.broker != nil) {
			n.t.Errorf("the repeat ended with %v", err)
		}
	})
}

func TestANomadTaskStartsOnAHalfMadeMount(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage"), enforcing("rollback", "deadline"), func(n *node) {
		volume := n.volume("data", caller.Volume{})
		publishAt := func(ctx context.Context, target string) error {
			n.must(os.MkdirAll(filepath.Dir(target), 0o750))
			_, err := csi.NewNodeClient(n.conn).NodePublishVolume(ctx,
				&csi.NodePublishVolumeRequest{VolumeId: volume.ID, TargetPath: target, VolumeCapability: volume.Capability()})
			return err
		}
		target := n.Path("kubelet", "per-alloc", "7c1f", "data", "rw-file-system-single-node-writer")
		n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, For: testLimit})
		agent, kill := context.WithCancel(n.ctx)
		defer kill()
		result := begin(func() error { return publishAt(agent, target) })
		n.wait("the mount", func() bool { return n.isMounted(target) })
		kill()
		if result() == nil {
			n.t.Fatal("the publish succeeded")
		}
		// The broker has the cancellation once it has answered a later call on that connection.
		_, err := csi.NewIdentityClient(n.conn).Probe(n.ctx, &csi.ProbeRequest{})
		n.must(err)
		n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish})
		n.wait("the publish to end", func() bool { return len(n.received().Where(calllog.Call.Running)) == 0 })
		if n.broker != nil {
			n.wait("the report", func() bool { return hasLine(n.broker.Output(), "Nomad task may have started", target) })
		}
		if n.expectCalls(unpublish, 0); !n.isMounted(target) {
			n.t.Error("the task has lost its mount")
		}
		// While the agent waits, no task has started.
		other := strings.Replace(target, "7c1f", "90ab", 1)
		if publishAt(n.ctx, other) == nil || n.isMounted(other) != (n.broker == nil) {
			n.t.Errorf("a failed publish whose caller waited is mounted: %t", n.isMounted(other))
		}
	})
}

// serveAttachments runs an API server that has a VolumeAttachment for each volume, and returns its kubeconfig.
func (n *node) serveAttachments(volumes []caller.Volume, forbidden *atomic.Bool) (kubeconfig string) {
	info, err := csi.NewIdentityClient(n.conn).GetPluginInfo(n.ctx, &csi.GetPluginInfoRequest{})
	n.must(err)
	var attachments []json.RawMessage
	for _, v := range volumes {
		attachments = append(attachments, fmt.Appendf(nil, `{"metadata": {"name": %[1]q, "annotations": {"csi.alpha.kubernetes.io/node-id": %[2]q}},
			"spec": {"attacher": %[3]q, "nodeName": "a", "source": {"inlineVolumeSpec": {"csi": {"volumeHandle": %[1]q}}}}, "status": {"attached": true}}`,
			v.ID, nodeID, info.GetName()))
	}
	items, err := json.Marshal(attachments)
	n.must(err)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case forbidden.Load() && strings.HasSuffix(r.URL.Path, "/volumeattachments"):
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Query().Has("watch"):
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
			case <-n.ctx.Done():
			}
		case strings.HasSuffix(r.URL.Path, "/volumeattachments"):
			fmt.Fprintf(w, `{"metadata": {"resourceVersion": "1"}, "items": %s}`, items)
		default:
			fmt.Fprint(w, `{"metadata": {"resourceVersion": "1"}, "items": []}`)
		}
	}))
	n.t.Cleanup(api.Close)
	kubeconfig = n.Path("kubeconfig")
	n.must(os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", api.URL), 0o600))
	return kubeconfig
}

func TestANewControllerRepeatsAFewAttachesAtATime(t *testing.T) {
	t.Parallel()
	const count, atOnce = 45, 10
	n := newNode(t)
	n.startDriver(harness.DriverSpec{Flags: []string{cannotList}})
	n.connect()
	volumes := make([]caller.Volume, count)
	for i := range volumes {
		volumes[i] = n.volume(fmt.Sprint("data-", i), caller.Volume{})
	}
	n.startBroker(harness.BrokerSpec{
		Wrapper: []string{"env", "KUBECONFIG=" + n.serveAttachments(volumes, new(atomic.Bool))}, Settings: []string{"kubernetes: {attachments: true}"},
		Policies: []string{"{use: attachments, settings: {reassertEvery: 1ms}}"},
	})
	n.connect()
	unlisted := func(pageSize int32) (entries int, ids []string) {
		for request := (&csi.ListVolumesRequest{MaxEntries: pageSize}); ; {
			page, err := csi.NewControllerClient(n.conn).ListVolumes(n.ctx, request)
			n.must(err)
			for _, entry := range page.GetEntries() {
				if entries++; len(entry.GetStatus().GetPublishedNodeIds()) == 0 {
					ids = append(ids, entry.GetVolume().GetVolumeId())
				}
			}
			if request.StartingToken = page.GetNextToken(); request.GetStartingToken() == "" {
				return entries, ids
			}
		}
	}
	n.wait("the cluster's attachments", func() bool {
		entries, ids := unlisted(0)
		return entries == count && len(ids) > 0
	})
	for _, pageSize := range []int32{0, 2} {
		repeated := map[string]bool{}
		n.wait("each attach to be called for", func() bool {
			_, ids := unlisted(pageSize)
			if len(ids) != atOnce {
				t.Fatalf("a listing in pages of %d calls for %d attaches, want %d", pageSize, len(ids), atOnce)
			}
			for _, id := range ids {
				repeated[id] = true
			}
			return len(repeated) == count
		})
	}
}
