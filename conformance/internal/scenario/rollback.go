package scenario

import (
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
)

func rollbackScenarios() []Scenario {
	return []Scenario{
		{
			Name: "publish-fails-to-fill", Policy: "rollback", play: publishFailsToFill,
			Fault: "Publish mounts a tmpfs, fails to fill it, and takes the mount for finished next time",
		},
		{
			Name: "stage-fails-resize", Policy: "rollback", play: stageFailsResize,
			Fault: "Stage mounts, fails a resize, and takes the mount for finished next time",
		},
		{
			Name: "block-fails-after-bind", Policy: "rollback", play: blockFailsAfterBind, needs: []need{loopDevices},
			Fault: "Publish binds a raw block device, fails to fill it, and takes it for finished next time",
		},
		{
			Name: "repeat-fails-on-live-pod", Policy: "rollback", play: repeatFailsOnLivePod,
			Fault: "kubelet restarts and repeats a live publish, which fails; the journal is empty",
		},
	}
}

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
	device, err := os.Open(t.kubelet.Target(pod))
	t.must(err)
	start := make([]byte, len(header))
	_, err = io.ReadFull(device, start)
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
