package main

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// rulePolicy reads the request twice for each publish of the bench, and rejects only one with XFS.
const rulePolicy = `{rules: [{methods: [NodePublishVolume], reject: {code: InvalidArgument}, when: '` +
	`request.volume_context["csi.storage.k8s.io/pod.namespace"].startsWith("team-") && request.volume_capability.mount.fs_type == "xfs"'}]}`

// measureRules times whole decisions, with the core's part in them: it compares
// two brokers that differ by so many policies that the difference is no noise.
func (b *bench) measureRules(ctx context.Context) error {
	const extra = 40
	one, err := b.startWithRules(ctx, "csiward with one rule", 1)
	if err != nil {
		return err
	}
	many, err := b.startWithRules(ctx, fmt.Sprintf("with %d more policies like it", extra), 1+extra)
	if err != nil {
		return err
	}
	timings, err := b.timeInterleaved(ctx, b.oneCaller(b.direct, publish, b.mounted), b.oneCaller(one, publish, b.mounted), b.oneCaller(many, publish, b.mounted))
	if err != nil {
		return err
	}
	decision := timing{name: "so one decision takes", took: (timings[2].took - timings[1].took) / extra}
	b.heading("A rule's decision, beside a direct publish on a kept connection")
	b.timings(append(timings, decision))
	b.target("a decision over a direct call", decision.over(timings[0]), 0.15)

	size, err := b.residentAfter(ctx, one, concurrentCallers*b.calls)
	if err != nil {
		return err
	}
	b.target("resident MB with a rule", size, 55)
	return nil
}

// startWithRules fails unless the rule is in force.
func (b *bench) startWithRules(ctx context.Context, name string, count int) (*route, error) {
	spec := brokerSpec{name: name}
	for range count {
		spec.policies = append(spec.policies, rulePolicy)
	}
	r, err := b.startBroker(ctx, spec)
	if err != nil {
		return nil, err
	}
	v, err := newPod(b.dir, newVolumeID())
	if err != nil {
		return nil, err
	}
	v.GetVolumeCapability().GetMount().FsType = "xfs"
	if code := status.Code(publish(ctx, r, v)); code != codes.InvalidArgument {
		return nil, fmt.Errorf("%s: a publish that the rule should reject got %s", name, code)
	}
	return r, nil
}
