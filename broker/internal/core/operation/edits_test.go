package operation_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/plugins/policy"
)

func flagsOf(request proto.Message) []string {
	return request.(*csi.NodeStageVolumeRequest).GetVolumeCapability().GetMount().GetMountFlags()
}

func TestG6Flags(t *testing.T) {
	const selinux = `context="a:b:c1,c2"`
	for name, c := range map[string]struct {
		had, add, remove, want []string
		refusing               string
	}{
		"add":                    {had: []string{selinux}, add: []string{"ro"}, want: []string{selinux, "ro"}},
		"add what is there":      {had: []string{"ro"}, add: []string{"ro"}, want: []string{"ro"}},
		"ro stands alone":        {had: []string{"ro,noatime"}, add: []string{"ro"}, want: []string{"ro,noatime", "ro"}},
		"ro goes after rw":       {had: []string{"ro", "rw"}, add: []string{"ro"}, want: []string{"ro", "rw", "ro"}},
		"remove from an entry":   {had: []string{"sync," + selinux}, remove: []string{"sync"}, want: []string{selinux}},
		"remove by name":         {had: []string{selinux, "sync"}, remove: []string{"context"}, want: []string{"sync"}},
		"never inside quotes":    {had: []string{selinux}, remove: []string{`c2"`}, want: []string{selinux}},
		"add rw":                 {add: []string{"RW", "sync"}, want: []string{"sync"}, refusing: "G6"},
		"add rw behind a comma":  {add: []string{"sync,rw"}, refusing: "G6"},
		"add defaults":           {add: []string{"defaults"}, refusing: "G6"},
		"swallow ro in a quote":  {add: []string{`x="`}, refusing: "G6"},
		"remove ro":              {had: []string{"ro"}, remove: []string{"ro"}, want: []string{"ro"}, refusing: "G6"},
		"a credential, as a pin": {add: []string{"password=x"}, refusing: "G8"},
	} {
		test(t, name, func(r *rig) {
			r.use(r.deciding(staged, chain.Before, &policy.Decision{Edit: &policy.Edits{AddMountFlags: c.add, RemoveMountFlags: c.remove}}))
			request := stage()
			request.VolumeCapability = capability(c.had...)
			r.call(request, codes.OK)
			if got := flagsOf(r.wantSent(staged)[0]); !slices.Equal(got, c.want) {
				r.Errorf("flags %q, want %q", got, c.want)
			}
			if c.refusing != "" {
				r.wantStep(trace.Refused, c.refusing)
			}
		})
	}
}

func TestG6Pins(t *testing.T) {
	for name, c := range map[string]struct {
		first  cue
		then   func(r *rig)
		pinned bool
	}{
		"through a reload":    {pinned: true},
		"through a crash":     {then: (*rig).crash, pinned: true},
		"in doubt":            {first: cue{takes: forever}, then: (*rig).crash, pinned: true},
		"not after a failure": {first: cue{code: codes.Internal, idle: true}},
		"until teardown":      {then: func(r *rig) { r.call(unstage(), codes.OK) }},
		"until a reboot":      {then: func(r *rig) { r.boot = "two"; r.crash() }},
	} {
		test(t, name, func(r *rig) {
			r.use(r.builtin("readonly", ""))
			r.script(c.first)
			r.call(stage(), c.first.heard())
			r.use()
			if c.then != nil {
				c.then(r)
			}
			r.takeSent()
			r.call(stage(), codes.OK)
			if got := flagsOf(r.wantSent(staged)[0]); slices.Equal(got, []string{"ro"}) != c.pinned {
				r.Errorf("the repeat had the flags %q", got)
			}
		})
	}
}

func TestG6(t *testing.T) {
	readonly := &policy.Decision{Edit: &policy.Edits{AddMountFlags: []string{"ro"}}}
	test(t, "a mount that predates the policy gets no edit", func(r *rig) {
		r.put(staging, mounted())
		r.use(r.deciding(staged, chain.Before, readonly))
		r.call(stage(), codes.OK)
		if got := flagsOf(r.wantSent(staged)[0]); got != nil {
			r.Errorf("flags %q", got)
		}
		r.wantStep(trace.Refused, "G6")
	})
	test(t, "ALREADY_EXISTS brings the unedited call, now and later", func(r *rig) {
		r.setup.SeesMounts = false
		r.use(r.deciding(staged, chain.Before, readonly))
		r.script(cue{code: codes.AlreadyExists})
		r.call(stage(), codes.OK)
		r.call(stage(), codes.OK)
		sent := r.wantSent(staged, staged, staged)
		if got := fmt.Sprint(flagsOf(sent[0]), flagsOf(sent[1]), flagsOf(sent[2])); got != "[ro] [] []" {
			r.Errorf("flags %s", got)
		}
		r.wantStep(trace.Enforced, "G6")
	})
	test(t, "pins that the journal has lost are read from the mount", func(r *rig) {
		r.put(staging, mounted())
		r.use(r.builtin("readonly", ""))
		r.script(cue{code: codes.AlreadyExists})
		r.call(stage(), codes.OK)
		r.call(stage(), codes.OK)
		sent := r.wantSent(staged, staged, staged)
		if got := fmt.Sprint(flagsOf(sent[0]), flagsOf(sent[1]), flagsOf(sent[2])); got != "[] [ro] [ro]" {
			r.Errorf("flags %s", got)
		}
	})
	test(t, "and stay pinned if that call is never answered", func(r *rig) {
		r.put(staging, mounted())
		r.use(r.builtin("readonly", ""))
		unanswered := cue{takes: forever}
		r.script(cue{code: codes.AlreadyExists}, unanswered)
		r.call(stage(), unanswered.heard())
		r.crash()
		r.takeSent()
		r.call(stage(), codes.OK)
		if got := flagsOf(r.wantSent(staged)[0]); !slices.Equal(got, []string{"ro"}) {
			r.Errorf("the repeat had the flags %q", got)
		}
	})
	test(t, "also after a repeat without them that was never answered", func(r *rig) {
		r.put(staging, mounted())
		r.use(r.builtin("readonly", ""))
		unanswered := cue{takes: forever}
		r.script(unanswered, cue{code: codes.AlreadyExists})
		r.call(stage(), unanswered.heard())
		r.crash()
		r.takeSent()
		r.call(stage(), codes.OK)
		if got := flagsOf(r.wantSent(staged, staged)[1]); !slices.Equal(got, []string{"ro"}) {
			r.Errorf("the second try had the flags %q", got)
		}
	})
	test(t, "but not if the journal knows that the mount was made without them", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		unanswered := cue{takes: forever}
		r.script(unanswered, cue{code: codes.AlreadyExists})
		r.call(stage(), unanswered.heard())
		r.put(staging, mounted())
		r.crash()
		time.Sleep(time.Hour) // so that the call is no longer a first one
		r.takeSent()
		r.wantText(r.call(stage(), codes.Unavailable), "in doubt", "AlreadyExists")
		r.wantSent(staged)
	})
	test(t, "but never for a caller that wants to write", func(r *rig) {
		r.put(target, mounted())
		r.use(r.builtin("readonly", ""))
		r.script(cue{code: codes.AlreadyExists})
		writer := publish()
		writer.VolumeCapability.AccessMode.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
		r.call(writer, codes.AlreadyExists)
		r.wantSent(published)
	})
	test(t, "ALREADY_EXISTS stands for a pinned call", func(r *rig) {
		r.use(r.deciding(staged, chain.Before, readonly))
		r.script(cue{}, cue{code: codes.AlreadyExists})
		r.call(stage(), codes.OK)
		r.call(stage(), codes.AlreadyExists)
		r.wantSent(staged, staged)
	})
	test(t, "an attach in another access mode gets no old pin", func(r *rig) {
		r.use(r.deciding(policy.ControllerPublishVolume, chain.Before, readonly))
		r.call(attach("a"), codes.OK)
		r.use()
		writer := attach("a")
		writer.VolumeCapability.AccessMode.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
		r.call(attach("a"), codes.OK)
		r.call(writer, codes.OK)
		if sent := r.takeSent(); proto.Equal(sent[1], attach("a")) || !proto.Equal(sent[2], writer) {
			r.Errorf("the driver got %v", sent)
		}
	})
	test(t, "an attach is read-only only where the driver allows it", func(r *rig) {
		r.use(r.deciding(policy.ControllerPublishVolume, chain.Before, &policy.Decision{Edit: &policy.Edits{Readonly: true}}))
		r.call(attach("a"), codes.OK)
		if !proto.Equal(r.takeSent()[0], attach("a")) {
			r.Error("the attach was edited")
		}
	})
}

func TestG1UnknownFieldsSurviveEdits(t *testing.T) {
	unknown := protowire.AppendString(protowire.AppendTag(nil, 999, protowire.BytesType), "from the future")
	test(t, "request", func(r *rig) {
		r.use(r.builtin("readonly", ""))
		request := publish()
		request.ProtoReflect().SetUnknown(unknown)
		request.VolumeCapability.GetMount().ProtoReflect().SetUnknown(unknown)
		r.call(request, codes.OK)
		if request.Readonly = true; !proto.Equal(r.takeSent()[0], request) {
			r.Error("more than readonly has changed")
		}
	})
	test(t, "reply", func(r *rig) {
		r.use(r.builtin("attachlimit", `{"max":5}`))
		reply := &csi.NodeGetInfoResponse{NodeId: "n", MaxVolumesPerNode: 9}
		reply.ProtoReflect().SetUnknown(unknown)
		r.script(cue{reply: reply})
		body := r.call(&csi.NodeGetInfoRequest{}, codes.OK).Body
		reply.MaxVolumesPerNode = 5
		if want, _ := proto.Marshal(reply); !bytes.Equal(body, want) {
			r.Errorf("got %q, want %q", body, want)
		}
	})
	test(t, "an incomplete call is no policy's business", func(r *rig) {
		r.use(r.builtin("retry", ""), r.builtin("rollback", ""))
		request := publish()
		request.VolumeCapability = nil
		r.script(cue{code: codes.Unavailable})
		r.call(request, codes.Unavailable)
		if r.wantSent(published); r.journal.Commits() != 0 {
			r.Error("it was journaled")
		}
	})
}

func TestG7(t *testing.T) {
	for name, c := range map[string]struct {
		requested string
		each      []string
		answers   []codes.Code
		ungranted bool
		sent      []string
		want      codes.Code
	}{
		"both":                    {requested: "a", each: []string{"a", "b"}, sent: []string{"a", "b"}},
		"one is tolerated":        {requested: "a", each: []string{"a", "b"}, answers: []codes.Code{codes.NotFound}, sent: []string{"a", "b"}},
		"not both":                {requested: "a", each: []string{"a", "b"}, answers: []codes.Code{codes.NotFound, codes.NotFound}, sent: []string{"a", "b"}, want: codes.NotFound},
		"nor another code":        {requested: "a", each: []string{"a", "b"}, answers: []codes.Code{codes.OK, codes.Internal}, sent: []string{"a", "b"}, want: codes.Internal},
		"nor a non-final one":     {requested: "a", each: []string{"a", "b"}, answers: []codes.Code{codes.OK, codes.Aborted}, sent: []string{"a", "b"}, want: codes.Aborted},
		"an empty ID":             {requested: "a", each: []string{"a", ""}, sent: []string{"a"}},
		"the requested one first": {requested: "a", each: []string{"b"}, sent: []string{"a"}},
		"no grant":                {requested: "a", each: []string{"a", "b"}, ungranted: true, sent: []string{"a"}},
		"every node, spelt out":   {each: []string{"a", "b"}, sent: []string{"a", "b"}},
	} {
		test(t, name, func(r *rig) {
			each := &policy.SendEach{NodeIds: c.each, Tolerate: []policy.Code{policy.Code_NOT_FOUND, policy.Code_ABORTED}}
			p := r.deciding(policy.ControllerUnpublishVolume, chain.Before, &policy.Decision{SendEach: each}, policy.Grant_NODE_ID)
			if c.ungranted {
				p.Grants = nil
			}
			r.use(p)
			for _, code := range c.answers {
				r.cues = append(r.cues, cue{code: code})
			}
			r.call(detach(c.requested), c.want)
			var got []string
			for _, request := range r.takeSent() {
				got = append(got, request.(*csi.ControllerUnpublishVolumeRequest).NodeId)
			}
			if !slices.Equal(got, c.sent) {
				r.Errorf("sent under %q, want %q", got, c.sent)
			}
		})
	}
}

func TestG8(t *testing.T) {
	const marker = "m4rker"
	for _, granted := range []bool{false, true} {
		test(t, fmt.Sprint("granted ", granted), func(r *rig) {
			request := publish()
			request.Secrets = map[string]string{"key": marker + "-secret"}
			request.VolumeCapability = capability("vers=3,password=" + marker + "-flag")
			request.VolumeContext = map[string]string{"csi.storage.k8s.io/serviceAccount.tokens": `{"aud":{"token":"` + marker + `-token"}}`}
			var seen []byte
			p := r.load("custom", decider(func(e *policy.Event) *policy.Decision {
				encoded, _ := e.MarshalVT()
				if seen = append(seen, encoded...); e.Outcome == nil {
					return nil
				}
				return policy.ReplaceError(policy.Code_UNAVAILABLE, e.Outcome.Message)
			}), "")
			if granted {
				p.Grants = []policy.Grant{policy.Grant_SECRETS}
			}
			r.use(p)
			r.script(cue{code: codes.Internal, text: fmt.Sprintf("bad %[1]s-secret %[1]s-flag %[1]s-token", marker)})
			result := r.call(request, codes.Unavailable)
			if bytes.Contains(seen, []byte(marker)) != granted {
				r.Errorf("the module saw %q", seen)
			}
			if kept := fmt.Sprint(result.Status, r.steps, r.disk.stored(), r.core.Records(volume)); strings.Contains(kept, marker) {
				r.Errorf("a secret has leaked into %s", kept)
			}
			if !proto.Equal(r.takeSent()[0], request) {
				r.Error("the driver did not get the secrets")
			}
		})
	}
}

func TestObserveChangesNothing(t *testing.T) {
	test(t, "all built-ins", func(r *rig) {
		var all []chain.Policy
		for _, name := range []string{"retry", "rollback", "readonly", "mountcheck", "deadline"} {
			p := r.builtin(name, "")
			p.Observe = true
			all = append(all, p)
		}
		r.use(all...)
		r.put(staging, mounted())
		r.script(cue{code: codes.Unavailable})
		r.call(publish(), codes.Unavailable)
		if !proto.Equal(r.wantSent(published)[0], publish()) || r.probes > 0 {
			r.Errorf("the request was edited, or a mount probed (%d)", r.probes)
		}
		var would []string
		for _, s := range r.steps {
			if s.Kind == trace.Decided && s.Observed {
				would = append(would, s.Action)
			}
		}
		if want := []string{chain.Edit, chain.Schedule, chain.Retry, chain.Undo}; !slices.Equal(would, want) {
			r.Errorf("reported %v, want %v", would, want)
		}
	})
}

func TestTeardownMatchesOnItsRecord(t *testing.T) {
	test(t, "fsTypes", func(r *rig) {
		p := r.deciding(unpublished, chain.Before, policy.Reject(policy.Code_ABORTED, ""))
		p.Match = config.Match{FsTypes: []string{"*"}}
		r.use(p)
		r.call(unpublish(), codes.OK)
		r.call(publish(), codes.OK)
		r.call(unpublish(), codes.Aborted)
	})
}
