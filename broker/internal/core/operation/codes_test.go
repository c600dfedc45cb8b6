package operation_test

import (
	"errors"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

func TestG3Replace(t *testing.T) {
	create := &csi.CreateVolumeRequest{Name: "n", VolumeCapabilities: []*csi.VolumeCapability{capability()}}
	for name, c := range map[string]struct {
		request  proto.Message
		from     codes.Code
		to       policy.Code
		want     codes.Code
		refusing string
	}{
		"final to non-final":           {attach("a"), codes.Internal, policy.Code_RESOURCE_EXHAUSTED, codes.ResourceExhausted, ""},
		"final to final":               {attach("a"), codes.Internal, policy.Code_NOT_FOUND, codes.NotFound, ""},
		"non-final to final":           {attach("a"), codes.Aborted, policy.Code_INTERNAL, codes.Aborted, "G3"},
		"final for the provisioner":    {create, codes.Aborted, policy.Code_RESOURCE_EXHAUSTED, codes.Aborted, "G3"},
		"NOT_FOUND on a detach":        {detach("a"), codes.Internal, policy.Code_NOT_FOUND, codes.Internal, "G5"},
		"NOT_FOUND on a clear target":  {unpublish(), codes.Internal, policy.Code_NOT_FOUND, codes.NotFound, ""},
		"NOT_FOUND on a mounted stage": {unstage(), codes.Internal, policy.Code_NOT_FOUND, codes.Internal, "G5"},
	} {
		test(t, name, func(r *rig) {
			r.put(staging, mounted())
			r.use(r.deciding(nameOf(c.request), chain.AfterFailure, policy.ReplaceError(c.to, "")))
			r.script(cue{code: c.from, text: "boom", idle: true})
			if result := r.call(c.request, c.want); c.refusing == "" {
				r.wantText(result, `policy "custom"`, "because", c.from.String(), "boom")
			} else {
				r.wantStep(trace.Refused, c.refusing)
			}
		})
	}
}

func TestG3Reject(t *testing.T) {
	for name, c := range map[string]struct {
		before func(r *rig)
		want   codes.Code
	}{
		"nothing there": {func(*rig) {}, codes.PermissionDenied},
		"a mount":       {at(mounted()), codes.Unavailable},
		"no evidence":   {at(mounts.PathState{}), codes.Unavailable},
		"a record": {func(r *rig) {
			r.script(cue{code: codes.Unavailable, idle: true})
			r.call(publish(), codes.Unavailable)
		}, codes.Unavailable},
	} {
		test(t, name, func(r *rig) {
			c.before(r)
			r.takeSent()
			r.use(r.deciding(published, chain.Before, policy.Reject(policy.Code_PERMISSION_DENIED, "")))
			r.call(publish(), c.want)
			r.wantSent()
		})
	}
}

func TestG3(t *testing.T) {
	test(t, "an error in doubt is not final until the instance answers OK", func(r *rig) {
		r.use(r.builtin("retry", ""))
		r.script(cue{takes: forever}, cue{code: codes.Internal, text: "busy"}, cue{}, cue{code: codes.Internal})
		r.call(attach("a"), codes.DeadlineExceeded)
		r.wantText(r.call(attach("a"), codes.Unavailable), "in doubt", "Internal", "busy")
		if doubts := r.routes[len(r.routes)-1].Doubts; len(doubts) != 1 || doubts[0] != "i" {
			r.Errorf("the call was routed with the doubts %v", doubts)
		}
		r.call(attach("a"), codes.OK)
		r.call(attach("a"), codes.Internal)
	})
	test(t, "any final answer to the detach settles an attach", func(r *rig) {
		r.use(r.builtin("retry", ""))
		r.script(cue{takes: forever}, cue{code: codes.NotFound})
		r.call(attach("a"), codes.DeadlineExceeded)
		r.call(detach("a"), codes.NotFound)
	})
	test(t, "with no policy the driver's code stands (G1)", func(r *rig) {
		r.script(cue{takes: forever}, cue{code: codes.Internal})
		r.call(attach("a"), codes.DeadlineExceeded)
		r.call(attach("a"), codes.Internal)
	})
	test(t, "an unconfirmed undo", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.script(cue{code: codes.Internal, text: "boom"}, cue{code: codes.Internal, text: "busy", idle: true})
		r.wantText(r.call(publish(), codes.Unavailable), "rollback", "boom", "busy")
	})
	test(t, "a failed success that is not undone", func(r *rig) {
		r.call(publish(), codes.OK)
		r.use(r.deciding(published, chain.AfterSuccess, policy.Fail(policy.Code_INTERNAL, "")))
		r.call(publish(), codes.Unavailable)
		r.wantSent(published, published)
	})
}

func TestG5(t *testing.T) {
	succeed := func(request proto.Message) func(*rig) { return func(r *rig) { r.call(request, codes.OK) } }
	then := func(a, b func(*rig)) func(*rig) { return func(r *rig) { a(r); b(r) } }
	live := succeed(publish())
	changed, rotated := publish(), publish()
	changed.Readonly = true
	rotated.Secrets = map[string]string{"key": "new value"}
	block := stage()
	block.VolumeCapability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	unstagedBehind := func(r *rig) { r.put(staging, holding(mounts.Empty)) }
	for name, c := range map[string]struct {
		before         func(r *rig)
		request        proto.Message
		grant, allowed bool
	}{
		"a live publish":         {before: live, request: publish(), allowed: true},
		"past a crash":           {before: then(live, (*rig).crash), request: publish(), allowed: true},
		"a first publish":        {request: publish()},
		"a mount with no record": {before: at(mounted()), request: publish()},
		"other arguments":        {before: live, request: changed},
		"other secrets":          {before: then(live, succeed(rotated)), request: rotated, allowed: true},
		"a mount that has gone":  {before: then(live, at(holding(mounts.Empty))), request: publish()},
		"a stale mount":          {before: then(live, func(r *rig) { r.health = policy.Health_STALE }), request: publish()},
		"a failing mount":        {before: then(live, func(r *rig) { r.failing = true }), request: publish()},
		"an earlier boot":        {before: then(live, func(r *rig) { r.boot = "two"; r.crash() }), request: publish()},
		"a repeat in doubt": {before: then(live, func(r *rig) {
			r.script(cue{takes: forever})
			r.call(publish(), codes.DeadlineExceeded)
		}), request: publish()},
		"a teardown has begun": {before: then(live, func(r *rig) {
			r.script(cue{takes: forever, idle: true})
			r.call(unpublish(), codes.DeadlineExceeded)
		}), request: publish()},
		"a clear target":        {request: unpublish(), allowed: true},
		"a mounted target":      {before: live, request: unpublish()},
		"no evidence":           {before: at(mounts.PathState{}), request: unpublish()},
		"a filesystem unstage":  {before: then(succeed(stage()), unstagedBehind), request: unstage(), allowed: true},
		"a raw block unstage":   {before: then(succeed(block), unstagedBehind), request: unstage()},
		"an unrecorded unstage": {request: unstage()},
		"a detach":              {request: detach("a")},
		"a granted detach":      {request: detach("a"), grant: true, allowed: true},
		"a delete":              {request: &csi.DeleteVolumeRequest{VolumeId: volume}},
		"a granted delete":      {request: &csi.DeleteVolumeRequest{VolumeId: volume}, grant: true, allowed: true},
		"a granted attach":      {before: succeed(attach("a")), request: attach("a"), grant: true},
	} {
		for _, moment := range []chain.Moment{chain.Before, chain.AfterFailure} {
			test(t, name, func(r *rig) {
				if c.before != nil {
					c.before(r)
				}
				p := r.deciding(nameOf(c.request), moment, &policy.Decision{Answer: &policy.Answer{}})
				if c.grant {
					p.Grants = []policy.Grant{policy.Grant_SUCCEED}
				}
				r.use(p)
				r.script(cue{code: codes.Aborted, idle: true})
				if c.allowed {
					r.call(c.request, codes.OK)
				} else {
					r.call(c.request, codes.Aborted)
					r.wantStep(trace.Refused, "G5")
				}
			})
		}
	}
}

func TestG9(t *testing.T) {
	panics := decider(func(*policy.Event) *policy.Decision { panic("oops") })
	always := func(d *policy.Decision) decider { return func(*policy.Event) *policy.Decision { return d } }
	for name, p := range map[string]decider{
		"a panic":           panics,
		"no reason":         always(&policy.Decision{Reject: &policy.Error{Code: policy.Code_INTERNAL}}),
		"OK as an error":    always(policy.Reject(policy.Code_OK, "r")),
		"an unknown code":   always(policy.Reject(99, "r")),
		"the wrong phase":   always(policy.Fail(policy.Code_INTERNAL, "r")),
		"a negative limit":  always(&policy.Decision{Reason: "r", Schedule: &policy.Schedule{Queues: []*policy.Queue{{Concurrency: -1}}}}),
		"bytes in an edit":  always(&policy.Decision{Reason: "r", Edit: &policy.Edits{VolumeContext: map[string]string{"k": "\xff"}}}),
		"a negative period": always(&policy.Decision{Reason: "r", Schedule: &policy.Schedule{OutliveMs: -1}}),
	} {
		test(t, name, func(r *rig) {
			broken := r.load("custom", p, "")
			r.use(broken)
			r.wantText(r.call(publish(), codes.Unavailable), `policy "custom" is broken`)
			r.wantSent()
			r.script(cue{code: codes.Aborted})
			r.call(unpublish(), codes.Aborted)
			r.script(cue{code: codes.Aborted})
			r.call(&csi.NodeGetCapabilitiesRequest{}, codes.Aborted)
			broken.SkipOnError = true
			r.use(broken)
			r.script(cue{code: codes.Aborted})
			r.call(publish(), codes.Aborted)
		})
	}
	test(t, "breaking after an OK withholds it and undoes nothing", func(r *rig) {
		r.use(r.deciding(published, chain.AfterSuccess, &policy.Decision{Undo: true}))
		r.call(publish(), codes.Unavailable)
		r.wantSent(published)
	})
	test(t, "a module that could not load", func(r *rig) {
		r.use(chain.Policy{Name: "m", Broken: errors.New("no such file"), Match: config.Match{Methods: []string{published, unpublished}}})
		r.wantText(r.call(publish(), codes.Unavailable), "no such file")
		r.call(stage(), codes.OK)
		r.call(unpublish(), codes.OK)
	})
}
