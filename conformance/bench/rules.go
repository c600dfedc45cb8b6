package main

import (
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/must"
)

// rulePolicy reads the request twice for each publish of the bench, and rejects only one with XFS.
const rulePolicy = `{rules: [{methods: [NodePublishVolume], reject: {code: InvalidArgument}, when: '` +
	`request.volume_context["csi.storage.k8s.io/pod.namespace"].startsWith("team-") && request.volume_capability.mount.fs_type == "xfs"'}]}`

// measureRules times whole decisions, with the core's part in them: it compares
// two brokers that differ by so many policies that the difference is no noise.
func (b *bench) measureRules() {
	const extra = 40
	one := b.startWithRules("csiward with one rule", 1)
	many := b.startWithRules(fmt.Sprintf("with %d more policies like it", extra), 1+extra)
	timings := b.timeInterleaved(b.oneCaller(b.direct, publish, b.mounted), b.oneCaller(one, publish, b.mounted), b.oneCaller(many, publish, b.mounted))
	decision := timing{name: "so one decision takes", took: (timings[2].took - timings[1].took) / extra}
	b.heading("A rule's decision, beside a direct publish on a kept connection")
	b.timings(append(timings, decision))
	b.target("a decision over a direct call", decision.over(timings[0]), 0.15)
	b.target("resident MB with a rule", b.residentAfter(one, concurrentCallers*b.calls), 55)
}

// startWithRules fails unless the rule is in force.
func (b *bench) startWithRules(name string, count int) *route {
	r := b.startBroker(brokerSpec{name: name, policies: slices.Repeat([]string{rulePolicy}, count)})
	v := newPod(b.dir, newVolumeID())
	v.GetVolumeCapability().GetMount().FsType = "xfs"
	code := status.Code(publish(b.ctx, r, v))
	must.Be(code == codes.InvalidArgument, "%s: a publish that the rule should reject got %s", name, code)
	return r
}
