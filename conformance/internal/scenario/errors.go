package scenario

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
)

func errorScenarios() []Scenario {
	return []Scenario{
		{
			Name: "full-node-miscoded", Policy: "errors", play: fullNodeMiscoded,
			Settings: `{rules: [{methods: [ControllerPublishVolume], codes: [Internal], message: "no free slot", to: ResourceExhausted}]}`,
			Fault:    "A full node comes back as INTERNAL",
		},
		{
			Name: "create-gives-up-early", Policy: "errors", play: createGivesUpEarly,
			Settings: `{rules: [{methods: [CreateVolume], message: "still creating", to: Unavailable}]}`,
			Fault:    "CreateVolume answers a final code while the backend still works",
		},
	}
}

func fullNodeMiscoded(t *trial) Outcome {
	t.addNode(nodeA, 1)
	t.must(t.attacher.Attach(t.ctx, t.volume("first", caller.Volume{}), nodeA))
	volume := t.volume("second", caller.Volume{})
	t.cue(cue.Cue{Fault: cue.WrongCode, Method: attach, Code: cue.Code(codes.Internal)})
	t.expectCode(t.attacher.Attach(t.ctx, volume, "no-such-node"), codes.Internal, "an error with another text")
	err := t.attacher.Attach(t.ctx, volume, nodeA)
	t.expect(strings.Contains(status.Convert(err).Message(), "has no free slot"), "the driver's text is missing from: %v", err)
	if status.Code(err) == codes.Internal {
		return harm("Internal; cause is hidden")
	}
	t.expectCode(err, codes.ResourceExhausted, "the attach")
	return cure("%s + text", status.Code(err))
}

func createGivesUpEarly(t *trial) Outcome {
	t.cue(cue.Cue{Fault: cue.FailAfter, Method: create, Times: 1, Message: "the disk is still creating"})
	_, err := t.provisioner.Create(t.ctx, "data", caller.Volume{})
	t.expect(err != nil && len(t.state().Volumes) == 1, "the create got %v and made %d volumes", err, len(t.state().Volumes))
	t.must(t.provisioner.Delete(t.ctx, "data"))
	if len(t.state().Volumes) > 0 {
		return harm("disk outlives its claim")
	}
	t.expectCode(err, codes.Unavailable, "the create")
	return cure("disk goes with its claim")
}
