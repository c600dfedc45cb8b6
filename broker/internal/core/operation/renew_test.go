package operation_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// fuseNode answers ENOTCONN for each FUSE mount. What the driver mounts anew is none.
type fuseNode struct{ *node }

func (fuseNode) Probe(_ context.Context, at mounts.PathState, _ mounts.Ask) mounts.Answer {
	if at.Top.FUSE() {
		return mounts.Answer{Health: policy.Health_STALE, Errno: syscall.ENOTCONN}
	}
	return mounts.Answer{Health: policy.Health_HEALTHY}
}

const stageSecret = "hunter2hunter2"

// withDeadStage publishes a volume whose stage has a secret, and lets its daemon die.
func (r *rig) withDeadStage() (renew func(context.Context) (problem string)) {
	r.core.Mounts = fuseNode{r.node}
	health := r.builtin("health", `{"evict":true}`)
	r.use(health)
	request := stage()
	request.Secrets = map[string]string{"key": stageSecret}
	r.call(request, codes.OK)
	r.call(publish(), codes.OK)
	r.takeSent()
	for _, path := range []string{staging, target} {
		r.put(path, mounts.PathState{Evidence: true, Mounted: true, Top: &mounts.Mount{Device: "0:50", FsType: "fuse"}})
	}
	renewal := operation.Renewal{
		By: &chain.Link{Policy: &health}, Past: &operation.Renewals{}, Unrecorded: func() []string { return nil },
		Publish: &policy.Request{
			VolumeId: volume, StagingPath: staging, TargetPath: target, AccessMode: policy.AccessMode_MULTI_NODE_READER_ONLY, AccessType: policy.AccessType_FILESYSTEM,
		},
	}
	return func(ctx context.Context) string {
		_, problem := r.core.RenewStage(ctx, renewal)
		return problem
	}
}

func TestG12AStageIsRenewedWithTheDriversOwnCalls(t *testing.T) {
	trusts, fails := cue{idle: true}, cue{idle: true, code: codes.Internal, text: "no luck with " + stageSecret}
	unmountsAndFails, dies := cue{code: codes.Internal}, cue{idle: true, dies: true}
	for name, c := range map[string]struct {
		cues    []cue
		sent    []string
		problem string
	}{
		"a repeat mends it":                   {nil, []string{staged}, ""},
		"the driver trusts the dead mount":    {[]cue{trusts}, []string{staged, unstaged, staged}, ""},
		"the driver fails on it":              {[]cue{fails}, []string{staged, unstaged, staged}, ""},
		"the unstage fails after its unmount": {[]cue{trusts, unmountsAndFails}, []string{staged, unstaged, staged}, ""},
		"the unstage fails, and is sent once": {[]cue{trusts, fails, trusts, trusts}, []string{staged, unstaged, staged, staged}, "kept the dead mount"},
		"the stage fails for a while":         {[]cue{trusts, {}, fails}, []string{staged, unstaged, staged, staged}, ""},
		"the stage always fails":              {[]cue{fails, {}, fails, fails, fails}, []string{staged, unstaged, staged, staged, staged}, "no luck with"},
		"the stage kills the driver":          {[]cue{dies, dies}, []string{staged, staged}, "connection closed"},
	} {
		test(t, name, func(r *rig) {
			renew, problem := r.withDeadStage(), ""
			r.script(c.cues...)
			for range 3 {
				renew(r.Context())
				problem = renew(r.Context()) // another pod's, which sends nothing
				time.Sleep(time.Hour)
			}
			r.wantSent(c.sent...)
			if !strings.Contains(problem, c.problem) || (problem == "") != (c.problem == "") || strings.Contains(fmt.Sprint(problem, r.steps), stageSecret) {
				r.Errorf("the problem is %q, after %+v", problem, r.steps)
			}
		})
	}
}

func TestG12ARenewal(t *testing.T) {
	test(t, "is not sent under a live publish", func(r *rig) {
		renew := r.withDeadStage()
		r.put(target, mounted())
		if problem := renew(r.Context()); !strings.Contains(problem, "live publish") {
			r.Errorf("the problem is %q", problem)
		}
		r.wantSent()
	})
	test(t, "holds a publish back, and outlasts its watcher once it has unstaged", func(r *rig) {
		renew := r.withDeadStage()
		r.script(cue{idle: true}, cue{takes: 10 * time.Second})
		ctx, cancel := context.WithCancel(r.Context())
		go renew(ctx)
		synctest.Wait()
		cancel()
		ended := r.begin(publishAt("/other"), codes.OK)
		r.wantSent(staged, unstaged)
		ended()
		r.wantSent(staged, published)
	})
}
