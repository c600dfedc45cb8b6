package scenario

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
)

func retryScenarios() []Scenario {
	return []Scenario{
		{
			Name: "attach-blips", Policy: "retry", Settings: "{attempts: 8, backoff: 150ms, maxBackoff: 150ms}", play: attachBlips,
			Fault: "Attach answers UNAVAILABLE twice",
		},
		{
			Name: "outage", Policy: "retry", Settings: "{attempts: 3, backoff: 1ms}", play: outage,
			Fault: "Every call fails; without the broker, the callers make the three attempts themselves",
		},
	}
}

func attachBlips(t *trial) Outcome {
	volume, other := t.volume("data", caller.Volume{}), t.volume("other", caller.Volume{})
	blip := fail(attach, codes.Unavailable, "the API is restarting")
	blip.Times = 2
	t.cue(blip)
	if err := t.attacher.Attach(t.ctx, volume, nodeA); err != nil {
		t.expectCode(err, codes.Unavailable, "the attach")
		t.expectAttached(volume)
		return harm("attach fails; pod waits")
	}
	t.expectAttached(volume, nodeA)
	attempts := len(t.calls(attach))
	t.expect(attempts == 3, "the driver saw %d attempts, not 3", attempts)

	blip.Times = 0
	t.cue(blip)
	ctx, leave := context.WithCancel(t.ctx)
	defer leave()
	abandoned := begin(func() error { return t.attacher.Attach(ctx, other, nodeA) })
	t.wait("the first attempt", func() bool { return len(t.calls(attach).ForVolume(other.ID)) > 0 })
	leave()
	t.expect(abandoned.result() != nil, "an attach that always fails got OK")
	before := len(t.calls(attach))
	t.wait("the broker to drop the attach", func() bool { return len(t.running(attach)) == 0 })
	// One attempt may have been on its way as the caller left.
	late := len(t.calls(attach)) - before
	t.expect(late <= 1, "%d attempts came after the caller had gone", late)
	return cure("one OK, after %d attempts", attempts)
}

func outage(t *trial) Outcome {
	const wanted = 100
	tries := 1
	if t.broker == nil {
		tries = 3 // what retrying costs with no shared budget
	}
	t.cue(fail(attach, codes.Unavailable, "the region is down"))
	start := time.Now()
	for i := range wanted {
		for range tries {
			t.expectCode(t.attacher.Attach(t.ctx, caller.Volume{ID: fmt.Sprint("vol-", i)}, nodeA), codes.Unavailable, "an attach")
		}
	}
	seen := len(t.calls(attach))
	if seen == 3*wanted {
		return harm("retries: %d calls for %d", seen, wanted)
	}
	budget := 10 + wanted/10 + int(time.Since(start).Seconds()) + 1
	t.expect(seen > wanted && seen <= wanted+budget, "the driver saw %d calls for %d, with a budget of %d retries", seen, wanted, budget)
	return cure("budget: %d calls for %d", seen, wanted)
}
