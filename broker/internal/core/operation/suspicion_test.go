package operation_test

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// held repeats the request until it passes, at most 10 times, and returns how often it did not.
func (r *rig) held(request *csi.NodePublishVolumeRequest, gap time.Duration) (calls int) {
	for ; calls < 10 && !r.send(r.Context(), request).OK(); calls++ {
		time.Sleep(gap)
	}
	return calls
}

func (r *rig) refusing(ground policy.Ground) chain.Policy {
	return r.deciding(published, chain.Before, policy.Reject(policy.Code_UNAVAILABLE, "").On(ground))
}

func TestG13HowLongEachGroundLasts(t *testing.T) {
	for name, c := range map[string]struct {
		ground      policy.Ground
		fromProfile bool
		gap         time.Duration
		path        string
		held        int
	}{
		"an order":               {ground: policy.Ground_ORDER, gap: time.Minute, held: 10},
		"proof":                  {ground: policy.Ground_PROOF, gap: time.Minute, fromProfile: true, held: 10},
		"suspicion":              {ground: policy.Ground_SUSPICION, held: 3},
		"suspicion, slow caller": {ground: policy.Ground_SUSPICION, gap: 30 * time.Second, held: 2},
		"suspicion under Nomad":  {ground: policy.Ground_SUSPICION, path: "/csi/per-alloc/a/vol/rw-file-system-single-node-writer"},
		"a profile's order":      {ground: policy.Ground_ORDER, fromProfile: true, held: 3},
	} {
		for at, d := range map[chain.Moment]*policy.Decision{
			chain.Before: policy.Reject(policy.Code_UNAVAILABLE, ""), chain.AfterSuccess: policy.Fail(policy.Code_UNAVAILABLE, ""),
		} {
			test(t, name, func(r *rig) {
				p := r.deciding(published, at, d.On(c.ground))
				p.FromProfile = c.fromProfile
				r.use(p)
				request := publish()
				if c.path != "" {
					request = publishAt(c.path)
				}
				if held := r.held(request, c.gap); held != c.held {
					r.Errorf("%d calls were held, want %d", held, c.held)
				}
				if listed := len(r.core.LetGo()) == 1; listed != (c.held < 10) {
					r.Errorf("let go: %v", r.core.LetGo())
				}
			})
		}
	}
}

func TestG13(t *testing.T) {
	test(t, "the count outlasts a crash", func(r *rig) {
		r.use(r.refusing(policy.Ground_SUSPICION))
		for range 3 {
			r.call(publish(), codes.Unavailable)
			synctest.Wait()
			r.crash()
		}
		r.call(publish(), codes.OK)
		r.wantStep(trace.Enforced, "G13")
	})
	test(t, "a path stays let go until its teardown, and no other is", func(r *rig) {
		r.use(r.refusing(policy.Ground_SUSPICION))
		r.held(publish(), 0)
		time.Sleep(48 * time.Hour)
		r.call(publish(), codes.OK)
		r.call(publishAt("/other"), codes.Unavailable)
		r.call(unpublish(), codes.OK)
		if left := r.core.LetGo(); len(left) > 0 {
			r.Errorf("still let go: %v", left)
		}
		r.call(publish(), codes.Unavailable)
	})
	test(t, "proof holds a path that was let go", func(r *rig) {
		r.use(r.refusing(policy.Ground_SUSPICION))
		r.held(publish(), 0)
		r.use(r.refusing(policy.Ground_PROOF))
		r.call(publish(), codes.Unavailable)
	})
	test(t, "a success ends the count", func(r *rig) {
		r.use(r.refusing(policy.Ground_SUSPICION))
		r.call(publish(), codes.Unavailable)
		r.use()
		r.call(publish(), codes.OK)
		r.use(r.refusing(policy.Ground_SUSPICION))
		if held := r.held(publish(), 0); held != 3 {
			r.Errorf("%d calls were held", held)
		}
	})
	test(t, "a stage and its first publish share the three calls", func(r *rig) {
		r.use(r.builtin("rollback", ""), r.refusing(policy.Ground_SUSPICION))
		for range 2 {
			r.script(cue{code: codes.Internal})
			r.call(stage(), codes.Internal)
		}
		r.call(stage(), codes.OK)
		if first, second := r.held(publish(), 0), r.held(publishAt("/other"), 0); first != 1 || second != 3 {
			r.Errorf("the first pod was held for %d calls and the second for %d", first, second)
		}
	})
	test(t, "the errors' texts do not matter, nor how many attempts a call has", func(r *rig) {
		r.use(r.builtin("rollback", ""), r.builtin("retry", `{"attempts": 2}`))
		for call := range 3 {
			failing := cue{code: codes.Unavailable, text: strings.Repeat("other ", call)}
			r.script(failing, cue{}, failing)
			r.call(publish(), codes.Unavailable)
			r.wantSent(published, unpublished, published, unpublished)
		}
		r.script(cue{code: codes.Unavailable})
		r.call(publish(), codes.Unavailable)
		r.call(publish(), codes.OK)
		r.wantSent(published, published)
	})
	test(t, "a failed OK leaves the mount of a call that failed, or the next would fail too", func(r *rig) {
		r.use(r.deciding(published, chain.AfterSuccess, policy.Fail(policy.Code_INTERNAL, "").On(policy.Ground_SUSPICION)))
		r.script(cue{code: codes.Internal})
		r.call(publish(), codes.Internal)
		for range 3 {
			r.call(publish(), codes.Unavailable)
		}
		r.call(publish(), codes.OK)
		r.wantSent(published, published, published, published, published)
	})
	test(t, "an undo that fails is suspicion, even with proof", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		busy := cue{code: codes.Internal, idle: true}
		r.script(r.leaving(codes.Internal, target, mountOf("tmpfs", "0:40")), busy, busy, busy)
		if held := r.held(publish(), 0); held != 3 {
			r.Errorf("%d calls were held", held)
		}
		r.wantSent(published, unpublished, unpublished, unpublished, published)
	})
	test(t, "but one that works ends their row", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		busy, unfilled := cue{code: codes.Internal, idle: true}, r.leaving(codes.Internal, target, mountOf("tmpfs", "0:40"))
		r.script(unfilled, busy)
		r.call(publish(), codes.Unavailable)
		for range 5 {
			time.Sleep(45 * time.Second)
			r.script(cue{}, unfilled, busy)
			r.call(publish(), codes.Unavailable)
		}
	})
	test(t, "a bare directory that cannot be undone holds no call", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		notMounted := cue{code: codes.Internal, idle: true}
		r.script(r.leaving(codes.Unavailable, target, holding(mounts.Empty)), notMounted, notMounted)
		r.call(publish(), codes.Unavailable)
		r.call(publish(), codes.OK)
	})
	test(t, "the wait for a mount counts, and is not made once the path is let go", func(r *rig) {
		settles := r.builtin("mountcheck", `{"settle": "30s"}`)
		settles.FromProfile = true
		r.use(settles)
		r.put(target, holding(mounts.Filled))
		r.script(cue{idle: true}, cue{idle: true}, cue{idle: true})
		began := time.Now()
		r.call(publish(), codes.Unavailable)
		r.call(publish(), codes.OK)
		r.call(publish(), codes.OK)
		if took := time.Since(began); took != time.Minute {
			r.Errorf("the calls took %s", took)
		}
	})
	test(t, "a wait ends after a minute", func(r *rig) {
		oneAtATime := &policy.Decision{Schedule: &policy.Schedule{Queues: []*policy.Queue{{Key: "all", Concurrency: 1}}}}
		r.use(r.deciding(published, chain.Before, oneAtATime.On(policy.Ground_SUSPICION)))
		r.script(cue{takes: 2 * time.Minute})
		var other sync.WaitGroup
		defer other.Wait()
		other.Go(func() { r.send(r.Context(), publishAt("/other")) })
		synctest.Wait()
		began := time.Now()
		if result := r.send(r.Context(), publish()); !result.OK() || time.Since(began) != time.Minute {
			r.Errorf("got %v after %s", result.Status, time.Since(began))
		}
		if letGo := r.core.LetGo(); len(letGo) != 1 || letGo[0].Location != target {
			r.Errorf("let go: %v", letGo)
		}
	})
}
