package scenario

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

func holdScenarios() []Scenario {
	return []Scenario{
		{
			Name: "volume-crashes-driver", Policy: "hold", play: volumeCrashesDriver,
			Fault: "One volume's fsck runs the driver out of memory, each time that kubelet repeats its stage",
		},
		{
			Name: "restore-restarts", Policy: "hold", Settings: "{codes: [DeadlineExceeded]}", play: restoreRestarts,
			Fault: "The driver abandons a long restore with its caller, and begins another copy at each repeat",
		},
	}
}

// restartDriver starts the driver's container again.
func (t *trial) restartDriver() {
	t.driver.Kill()
	var err error
	t.driver, err = t.rig.StartDriver(t.ctx, harness.DriverSpec{Propagation: harness.Bidirectional})
	t.must(err)
}

func volumeCrashesDriver(t *trial) Outcome {
	const rounds = 4
	bad := caller.Pod{Name: "bad", Volume: t.volume("bad", caller.Volume{})}
	other := caller.Pod{Name: "other", Volume: t.volume("other", caller.Volume{})}
	crashes, refusal := 0, error(nil)
	for range rounds {
		t.cue(cue.Cue{Fault: cue.OutOfMemory, Method: stage, VolumeID: bad.Volume.ID})
		refusal = t.mount(bad)
		t.expectCode(refusal, codes.Unavailable, "the bad volume's stage")
		if len(t.calls(stage)) > crashes {
			crashes++
			t.restartDriver()
		}
	}
	if crashes == rounds {
		return harm("%d tries, %d crashes", rounds, crashes)
	}
	t.expect(crashes == 2 && strings.Contains(refusal.Error(), "csiward release "+bad.Volume.ID), "%d crashes, and then: %v", crashes, refusal)
	t.must(t.mount(other))
	t.cue()
	t.expectCode(t.mount(bad), codes.Unavailable, "the held volume's stage")
	_, err := t.broker.Command(t.ctx, "release", bad.Volume.ID)
	t.must(err)
	t.must(t.mount(bad))
	return cure("held at %d; others start", crashes)
}

func restoreRestarts(t *trial) Outcome {
	const tooMany = 6
	// Each call stands for a copy that the backend goes on with, though the driver has given it up.
	t.cue(cue.Cue{Fault: cue.Slow, Method: create})
	var err error
	held := func() bool { return strings.Contains(fmt.Sprint(err), "csiward release restored") }
	t.wait("the repeats to end", func() bool {
		err = t.withCallerDeadline(func(ctx context.Context) error {
			_, err := t.provisioner.Create(ctx, "restored", caller.Volume{})
			return err
		})
		t.expect(err != nil && !caller.Final(err), "a create got %v", err)
		return held() || len(t.calls(create)) >= tooMany
	})
	t.wait("the driver to drop its calls", func() bool { return len(t.calls(create).Where(calllog.Call.Running)) == 0 })
	copies := len(t.calls(create))
	if !held() {
		return harm("%d copies, and counting", copies)
	}
	t.expect(copies <= 3, "%d copies were begun", copies)
	t.cue()
	t.volume("other", caller.Volume{})
	return cure("%d copies; others served", copies)
}
