package scenario

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/must"
)

// These scripts play a stage or publish that fails, at first or when it is repeated.

// startAfterHalfMount starts the pod on the second try, and reports whether the first left a mount at the path.
func (t *trial) startAfterHalfMount(pod caller.Pod, method, path, message string) (leftover bool) {
	t.cue(cue.Cue{Fault: cue.FailAfterMount, Method: method, Times: 1, Message: message}, cue.Cue{Fault: cue.TrustMount, Method: method})
	err := t.mount(pod)
	must.Be(err != nil && strings.Contains(err.Error(), message), "the first try got %v, not the driver's error", err)
	leftover = t.mounted(path)
	must.Do(t.mount(pod))
	return leftover
}

func publishFailsToFill(t *trial) Outcome {
	t.setContent("hunter2")
	pod := secretsPod("web")
	leftover := t.startAfterHalfMount(pod, publish, t.kubelet.Target(pod), "the secret store timed out")
	content := t.read(pod, driver.ContentFile)
	if leftover && content == "" {
		return harm("pod gets an empty volume")
	}
	must.Be(!leftover && content == "hunter2", "leftover mount: %t; the pod reads %q", leftover, content)
	return cure("undone; pod gets its files")
}

func stageFailsResize(t *trial) Outcome {
	const size = 8 << 20
	pod := t.pod("db", "data", caller.Volume{Size: size})
	leftover := t.startAfterHalfMount(pod, stage, t.kubelet.Staging(pod.Volume), "resize failed")
	got := t.size(pod)
	if leftover && got < size {
		return harm("pod gets %d KiB of %d MiB", got>>10, size>>20)
	}
	must.Be(!leftover && got == size, "leftover mount: %t; the pod has %d bytes", leftover, got)
	return cure("undone; pod gets %d MiB", got>>20)
}

func blockFailsAfterBind(t *trial) Outcome {
	const header = "volume header"
	t.setContent(header)
	pod := t.pod("db", "raw", caller.Volume{Block: true, Context: filled()})
	leftover := t.startAfterHalfMount(pod, publish, t.kubelet.Target(pod), "writing the header failed")
	device := must.Get(os.Open(t.kubelet.Target(pod)))
	start := make([]byte, len(header))
	_, err := io.ReadFull(device, start)
	must.Do(errors.Join(err, device.Close()))
	if leftover && strings.Trim(string(start), "\x00") == "" {
		return harm("pod gets a blank device")
	}
	must.Be(!leftover && string(start) == header, "leftover mount: %t; the device starts with %q", leftover, start)
	return cure("undone; pod gets its data")
}

func repeatFailsOnLivePod(t *trial) Outcome {
	t.setContent("hunter2")
	pod := t.started(t.pod("web", "data", caller.Volume{Context: filled()}))
	t.loseJournal()
	t.kubelet.Restart()
	t.cue(fail(publish, codes.Internal, "the backend is away"))
	err := t.mount(pod)
	must.Be(err != nil, "the failed repeat got OK")
	must.Be(len(t.calls(unpublish)) == 0 && t.read(pod, driver.ContentFile) == "hunter2", "the running pod lost its volume")
	deleted := t.kubelet.Delete(t.ctx, pod)
	if errors.Is(deleted, caller.ErrTerminating) && t.mounted(t.kubelet.Target(pod)) {
		return harm("pod stays Terminating")
	}
	must.Do(deleted)
	must.Be(!caller.Final(err), "the failed repeat got a final code: %v", err)
	return cure("mount kept; pod can end")
}

func refreshFailsOnce(t *trial) Outcome {
	t.setContent("v1")
	pod := t.started(secretsPod("web"))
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
		must.Do(t.mount(pod))
		must.Be(t.read(pod, driver.ContentFile) == version, "the next refresh did not reach the pod")
		must.Be(len(t.calls(unpublish)) == 0, "the running pod's volume was unpublished")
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
	must.Be(!final && deleted == nil, "a refresh got a final code: %t; deleting the pod gave %v", final, deleted)
	return cure("refreshes go on; pod ends")
}

func refreshesCostCalls(t *trial) Outcome {
	const refreshes = 20
	t.setContent("v1")
	pod := secretsPod("web")
	pod.Tokens = `{"vault":{"token":"first"}}`
	for range 1 + refreshes {
		must.Do(t.mount(pod))
	}
	sent := len(t.calls(publish)) - 1
	pod.Tokens = `{"vault":{"token":"second"}}`
	must.Do(t.mount(pod))
	must.Be(t.read(pod, driver.TokensFile) == pod.Tokens, "the new token did not reach the pod")
	if sent == refreshes {
		return harm("%d repeats cost %d calls", refreshes, sent)
	}
	must.Be(sent == 0, "%d of %d unchanged repeats reached the driver", sent, refreshes)
	return cure("%d calls; new token passes", sent)
}

func refreshesStarvePods(t *trial) Outcome {
	const refreshes = 10
	volume := t.volume("shared", caller.Volume{Mode: caller.ReadWriteMany})
	running, newcomer := caller.Pod{Name: "running", Volume: volume}, caller.Pod{Name: "newcomer", Volume: volume}
	must.Do(t.mount(running))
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
	must.Be(failed == 0 && len(t.calls(publish)) == 1+refreshes, "%d of %d refreshes failed, in %d calls", failed, refreshes, len(t.calls(publish))-1)
	counted := regexp.MustCompile(fmt.Sprintf(`(?m)^csiward_hidden_errors_total\{.* %d$`, refreshes))
	must.Be(counted.MatchString(must.Get(t.broker.Metrics(t.ctx))), "no metric counts the %d hidden failures", refreshes)
	must.Be(t.mount(newcomer) != nil, "a first publish that failed got OK")
	t.restartBroker("{onFailure: succeed, maxStale: 1ms}")
	t.expectCode(t.mount(running), codes.Unavailable, "a refresh past maxStale")
	return cure("stays OK; new pods wait %s", backoff)
}
