package scenario

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
)

// These scripts play a stage or publish that fails, at first or when it is repeated.

// startAfterHalfMount starts the pod on the second try, and reports whether the first left a mount at the path.
func (t *trial) startAfterHalfMount(pod caller.Pod, method, path, message string) (leftover bool) {
	t.cue(cue.Cue{Fault: cue.FailAfterMount, Method: method, Times: 1, Message: message}, cue.Cue{Fault: cue.TrustMount, Method: method})
	err := t.mount(pod)
	t.expect(err != nil && strings.Contains(err.Error(), message), "the first try got %v, not the driver's error", err)
	leftover = t.mounted(path)
	t.must(t.mount(pod))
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
	t.expect(!leftover && content == "hunter2", "leftover mount: %t; the pod reads %q", leftover, content)
	return cure("undone; pod gets its files")
}

func stageFailsResize(t *trial) Outcome {
	const size = 8 << 20
	pod := caller.Pod{Name: "db", Volume: t.volume("data", caller.Volume{Size: size})}
	leftover := t.startAfterHalfMount(pod, stage, t.kubelet.Staging(pod.Volume), "resize failed")
	var fs unix.Statfs_t
	t.must(unix.Statfs(t.kubelet.Target(pod), &fs))
	got := fs.Blocks * uint64(fs.Bsize) //nolint:gosec // a block size is positive
	if leftover && got < size {
		return harm("pod gets %d KiB of %d MiB", got>>10, size>>20)
	}
	t.expect(!leftover && got == size, "leftover mount: %t; the pod has %d bytes", leftover, got)
	return cure("undone; pod gets %d MiB", got>>20)
}

func blockFailsAfterBind(t *trial) Outcome {
	const header = "volume header"
	t.setContent(header)
	pod := caller.Pod{Name: "db", Volume: t.volume("raw", caller.Volume{Block: true, Context: filled()})}
	leftover := t.startAfterHalfMount(pod, publish, t.kubelet.Target(pod), "writing the header failed")
	device := checked(os.Open(t.kubelet.Target(pod)))
	start := make([]byte, len(header))
	_, err := io.ReadFull(device, start)
	t.must(errors.Join(err, device.Close()))
	if leftover && strings.Trim(string(start), "\x00") == "" {
		return harm("pod gets a blank device")
	}
	t.expect(!leftover && string(start) == header, "leftover mount: %t; the device starts with %q", leftover, start)
	return cure("undone; pod gets its data")
}

func repeatFailsOnLivePod(t *trial) Outcome {
	t.setContent("hunter2")
	pod := caller.Pod{Name: "web", Volume: t.volume("data", caller.Volume{Context: filled()})}
	t.must(t.mount(pod))
	t.loseJournal()
	t.kubelet.Restart()
	t.cue(fail(publish, codes.Internal, "the backend is away"))
	err := t.mount(pod)
	t.expect(err != nil, "the failed repeat got OK")
	t.expect(len(t.calls(unpublish)) == 0 && t.read(pod, driver.ContentFile) == "hunter2", "the running pod lost its volume")
	if t.deleteGetsStuck(pod) {
		return harm("pod stays Terminating")
	}
	t.expect(!caller.Final(err), "the failed repeat got a final code: %v", err)
	return cure("mount kept; pod can end")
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
	metrics := checked(t.broker.Metrics(t.ctx))
	for line := range strings.Lines(metrics) {
		if strings.HasPrefix(line, "csiward_hidden_errors_total{") && strings.HasSuffix(line, " "+strconv.Itoa(n)+"\n") {
			return true
		}
	}
	return false
}
