package operation_test

import (
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

func TestRestage(t *testing.T) {
	withSecrets := func(r *rig) {
		request := stage()
		request.Secrets = map[string]string{"key": "hunter2"}
		r.call(request, codes.OK)
	}
	for name, c := range map[string]struct {
		then     func(r *rig)
		restaged bool
	}{
		"the request is in memory":      {func(*rig) {}, true},
		"the broker has restarted":      {func(r *rig) { r.crash() }, true},
		"it had secrets":                {withSecrets, true},
		"it had secrets, and a restart": {func(r *rig) { withSecrets(r); r.crash() }, false},
		"its context had a password, and a restart": {func(r *rig) {
			request := stage()
			request.VolumeContext = map[string]string{"options": "password=hunter2"}
			r.call(request, codes.OK)
			r.crash()
		}, false},
		"it was huge": {func(r *rig) {
			request := stage()
			request.VolumeContext = map[string]string{"huge": string(make([]byte, 256<<10))}
			r.call(request, codes.OK)
		}, false},
		"it was for another access mode": {func(r *rig) {
			request := stage()
			request.VolumeCapability = &csi.VolumeCapability{
				AccessType: request.GetVolumeCapability().GetAccessType(),
				AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY},
			}
			r.call(request, codes.OK)
		}, false},
		"it was for raw block": {func(r *rig) {
			request := stage()
			request.VolumeCapability = &csi.VolumeCapability{
				AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}, AccessMode: request.GetVolumeCapability().GetAccessMode(),
			}
			r.call(request, codes.OK)
		}, false},
		"a publish is live": {func(r *rig) { r.call(publishAt("/other"), codes.OK) }, false},
	} {
		test(t, name, func(r *rig) {
			r.use(r.builtin("mountcheck", `{"restage":true}`))
			r.call(stage(), codes.OK)
			c.then(r)
			r.takeSent()
			r.put(staging, holding(mounts.Empty))
			r.call(publish(), codes.OK)
			if c.restaged {
				r.wantSent(staged, published)
			} else {
				r.wantSent(published)
			}
		})
	}
}

func TestARestageThatKillsTheDriverIsLeftAloneForAWhile(t *testing.T) {
	test(t, "two deaths", func(r *rig) {
		r.use(r.builtin("mountcheck", `{"restage":true}`))
		r.call(stage(), codes.OK)
		r.put(staging, holding(mounts.Empty))
		dies, fails := cue{dies: true, idle: true}, cue{code: codes.Internal, idle: true}
		r.script(dies, fails, dies, fails, fails)
		for range 3 {
			r.call(publish(), codes.Internal)
		}
		r.wantSent(staged, staged, published, staged, published, published)
		time.Sleep(10 * time.Minute)
		r.call(publish(), codes.OK)
		r.wantSent(staged, published)
	})
}

func TestG8AStagesSecretsAreKeptOnlyWhileAPolicyMayRestage(t *testing.T) {
	restages := func(r *rig) chain.Policy { return r.builtin("mountcheck", `{"restage":true}`) }
	checks := func(r *rig) chain.Policy { return r.builtin("mountcheck", `{"restage":false}`) }
	observes := func(r *rig) chain.Policy {
		p := restages(r)
		p.Observe = true
		return p
	}
	evicts := func(r *rig) chain.Policy {
		p := checks(r)
		p.Grants = []policy.Grant{policy.Grant_EVICT}
		return p
	}
	for name, c := range map[string]struct {
		atStage, later func(*rig) chain.Policy
		want           []string
	}{
		"a restage":                {restages, restages, []string{staged, published}},
		"an eviction":              {evicts, evicts, []string{staged, published}},
		"a check alone":            {checks, restages, []string{published}},
		"a restage that observes":  {observes, restages, []string{published}},
		"a reload that ends those": {restages, checks, []string{published}},
	} {
		test(t, name, func(r *rig) {
			r.use(c.atStage(r))
			request := stage()
			request.Secrets = map[string]string{"key": "hunter2"}
			r.call(request, codes.OK)
			r.use(c.later(r))
			r.use(restages(r))
			r.takeSent()
			r.put(staging, holding(mounts.Empty))
			r.call(publish(), codes.OK)
			r.wantSent(c.want...)
		})
	}
}

func TestAFailedRestage(t *testing.T) {
	for name, c := range map[string]struct {
		reject *policy.Error
		want   codes.Code
		sent   []string
	}{
		"does not stop the publish":    {nil, codes.OK, []string{staged, published}},
		"unless the policy rejects it": {&policy.Error{Code: policy.Code_UNAVAILABLE}, codes.Unavailable, []string{staged}},
	} {
		test(t, name, func(r *rig) {
			r.use(r.builtin("mountcheck", ""), r.deciding(published, chain.Before, &policy.Decision{Restage: true, Reject: c.reject}))
			r.call(stage(), codes.OK)
			r.takeSent()
			r.put(staging, holding(mounts.Empty))
			r.script(cue{code: codes.Internal, idle: true})
			r.call(publish(), c.want)
			r.wantSent(c.sent...)
		})
	}
}
