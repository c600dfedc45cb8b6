package scenario

import (
	"fmt"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
)

const list = "ListVolumes"

func listScenarios() []Scenario {
	return []Scenario{
		{
			Name: "list-too-large", Policy: "lists", play: listTooLarge,
			Fault: "One unpaged list exceeds the 4 MiB that its caller takes",
		},
		{
			Name: "list-too-slow", Policy: "lists", play: listTooSlow,
			Fault: "A list takes longer than its caller waits, so a lost attachment is never noticed",
		},
	}
}

func listTooLarge(t *trial) Outcome {
	const volumes = 1500
	t.editBackend(func(state *backend.State) {
		for i := range volumes {
			state.Volumes[fmt.Sprint("vol-", i)] = &backend.Volume{Context: map[string]string{"tags": strings.Repeat("x", 3000)}}
		}
	})
	seen, entries := map[string]bool{}, 0
	for request := (&csi.ListVolumesRequest{}); ; {
		page, err := csi.NewControllerClient(t.conn).ListVolumes(t.ctx, request)
		if err != nil {
			t.expectCode(err, codes.ResourceExhausted, "the list")
			return harm("no entry arrives")
		}
		for _, entry := range page.GetEntries() {
			seen[entry.GetVolume().GetVolumeId()] = true
			entries++
		}
		if request.StartingToken = page.GetNextToken(); request.GetStartingToken() == "" {
			break
		}
	}
	t.expect(len(seen) == volumes && entries == volumes, "%d entries came for %d of %d volumes", entries, len(seen), volumes)
	t.expect(len(t.calls(list)) == 1, "the driver listed %d times", len(t.calls(list)))
	return cure("all %d arrive once", volumes)
}

func listTooSlow(t *trial) Outcome {
	volume := t.volume("data", caller.Volume{})
	t.must(t.attacher.Attach(t.ctx, volume, nodeA))
	t.editBackend(func(state *backend.State) { clear(state.Volumes[volume.ID].Attachments) })
	t.cue(cue.Cue{Fault: cue.Slow, Method: list, For: 3 * callerDeadline})
	t.wait("a list to arrive, or four to be dropped", func() bool {
		err := t.withCallerDeadline(t.attacher.Reconcile)
		t.expect(!caller.Final(err), "a pass got a final code: %v", err)
		// The attacher's next pass comes a minute later.
		t.wait("the list to end", func() bool { return t.unfinished(list) == 0 })
		dropped := t.calls(list).Where(func(c calllog.Call) bool { return codes.Code(c.Code) != codes.OK })
		return len(t.attachedTo(volume)) > 0 || len(dropped) >= 4
	})
	if len(t.attachedTo(volume)) == 0 {
		return harm("the disk stays detached")
	}
	return cure("next pass attaches it")
}

// unfinished counts the calls that are running at the broker or, without one, at the driver.
func (t *trial) unfinished(method string) int {
	if t.broker != nil {
		return len(t.running(method))
	}
	return len(t.calls(method).Where(calllog.Call.Running))
}
