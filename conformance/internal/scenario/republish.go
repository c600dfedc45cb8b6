package scenario

import (
	"errors"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
)

func republishScenarios() []Scenario {
	return []Scenario{
		{
			Name: "refresh-fails-once", Policy: "republish", play: refreshFailsOnce,
			Fault: "A refresh of a live volume fails with a final code, and the driver cleans up",
		},
		{
			Name: "refreshes-cost-calls", Policy: "republish", Settings: "{minInterval: 10m}", play: refreshesCostCalls,
			Fault: "Every republish costs backend calls",
		},
		{
			Name: "refreshes-starve-pods", Policy: "republish", Settings: "{onFailure: succeed}", play: refreshesStarvePods, metrics: true,
			Fault: "Failing refreshes use up the volume's back-off, which new pods share",
		},
	}
}

func refreshFailsOnce(t *trial) Outcome {
	t.setContent("v1")
	pod := secretsPod("web")
	t.must(t.mount(pod))
	final := false
	for _, version := range []string{"v2", "v3"} {
		t.cue(fail(publish, codes.Internal, "the secret store is sealed"))
		err := t.mount(pod)
		if !caller.Final(err) {
			t.expectCode(err, codes.Unavailable, "the failed refresh")
		}
		final = final || caller.Final(err)
		t.cue()
		t.setContent(version)
		t.must(t.mount(pod))
		t.expect(t.read(pod, driver.ContentFile) == version, "the next refresh did not reach the pod")
		t.expect(len(t.calls(unpublish)) == 0, "the running pod's volume was unpublished")
		if version == "v2" {
			t.restartBroker("")
		}
	}
	// While the mount stays, kubelet gets over a final code. The harm comes when the driver also cleans up.
	t.cue(cue.Cue{Fault: cue.FailAndCleanUp, Method: publish, Code: cue.Code(codes.Internal), Message: "the secret store is sealed"})
	err := t.mount(pod)
	t.cue()
	deleted := t.kubelet.Delete(t.ctx, pod)
	if caller.Final(err) && errors.Is(deleted, caller.ErrTerminating) {
		return harm("pod stays Terminating")
	}
	t.expect(!final && deleted == nil, "a refresh got a final code: %t; deleting the pod gave %v", final, deleted)
	return cure("refreshes go on; pod ends")
}

func refreshesCostCalls(t *trial) Outcome {
	const refreshes = 20
	t.setContent("v1")
	pod := secretsPod("web")
	pod.Tokens = `{"vault":{"token":"first"}}`
	for range 1 + refreshes {
		t.must(t.mount(pod))
	}
	sent := len(t.calls(publish)) - 1
	pod.Tokens = `{"vault":{"token":"second"}}`
	t.must(t.mount(pod))
	t.expect(t.read(pod, driver.TokensFile) == pod.Tokens, "the new token did not reach the pod")
	if sent == refreshes {
		return harm("%d repeats cost %d calls", refreshes, sent)
	}
	t.expect(sent == 0, "%d of %d unchanged repeats reached the driver", sent, refreshes)
	return cure("%d calls; new token passes", sent)
}

func refreshesStarvePods(t *trial) Outcome {
	const refreshes = 10
	volume := t.volume("shared", caller.Volume{Mode: caller.ReadWriteMany})
	running, newcomer := caller.Pod{Name: "running", Volume: volume}, caller.Pod{Name: "newcomer", Volume: volume}
	t.must(t.mount(running))
	t.cue(fail(publish, codes.Unavailable, "the token service is down"))
	failed := 0
	for range refreshes {
		if t.mount(running) != nil {
			failed++
		}
	}
	backoff := t.kubelet.Backoff(volume)
	if failed == refreshes {
		return harm("new pods wait %s a try", backoff)
	}
	t.expect(failed == 0 && len(t.calls(publish)) == 1+refreshes, "%d of %d refreshes failed, in %d calls", failed, refreshes, len(t.calls(publish))-1)
	t.expect(t.counted(refreshes), "no metric counts the %d hidden failures", refreshes)
	t.expect(t.mount(newcomer) != nil, "a first publish that failed got OK")
	t.restartBroker("{onFailure: succeed, maxStale: 1ms}")
	t.expectCode(t.mount(running), codes.Unavailable, "a refresh past maxStale")
	return cure("stays OK; new pods wait %s", backoff)
}

// counted reports whether the broker has counted n errors that callers heard as OK.
func (t *trial) counted(n int) bool {
	metrics, err := t.broker.Metrics(t.ctx)
	t.must(err)
	for line := range strings.Lines(metrics) {
		if strings.HasPrefix(line, "csiward_hidden_errors_total{") && strings.HasSuffix(line, " "+strconv.Itoa(n)+"\n") {
			return true
		}
	}
	return false
}
