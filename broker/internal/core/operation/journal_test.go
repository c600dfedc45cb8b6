package operation_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

func TestG10(t *testing.T) {
	test(t, "intent before the call, success before the reply", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.script(cue{meanwhile: func() {
			if stored := r.disk.stored(); len(stored) != 1 || !stored[0].Record.Intent.First || len(stored[0].Record.Open) != 1 {
				r.Errorf("during the call the disk holds %+v", stored)
			}
		}})
		r.call(publish(), codes.OK)
		if stored := r.disk.stored(); len(stored) != 1 || stored[0].Record.Success.IsZero() || !stored[0].Record.Intent.IsZero() {
			r.Errorf("after it the disk holds %+v", stored)
		}
	})
	test(t, "a first publish is two commits and an unchanged repeat none", func(r *rig) {
		request := publish()
		for _, token := range []string{"one", "two", "three"} {
			request.Secrets = map[string]string{"token": token}
			r.call(request, codes.OK)
			time.Sleep(time.Minute)
		}
		if commits := r.journal.Commits(); commits != 2 {
			r.Errorf("%d commits", commits)
		}
		if age := time.Since(r.core.Records(target)[0].LastSuccess); age != time.Minute {
			r.Errorf("the last success is %v old", age)
		}
	})
	test(t, "a full disk stops neither mounts nor teardown", func(r *rig) {
		r.call(stage(), codes.OK)
		r.disk.fail(true)
		r.call(publish(), codes.OK)
		r.call(unpublish(), codes.OK)
		r.call(unstage(), codes.OK)
	})
	test(t, "records go at teardown", func(r *rig) {
		r.call(attach("a"), codes.OK)
		r.call(attach("b"), codes.OK)
		r.call(stage(), codes.OK)
		r.call(publish(), codes.OK)
		r.call(unpublish(), codes.OK)
		r.call(unstage(), codes.OK)
		r.call(detach(""), codes.OK)
		if stored := r.disk.stored(); len(stored) != 0 {
			r.Errorf("left: %+v", stored)
		}
	})
	test(t, "stale records expire and live ones stay", func(r *rig) {
		r.call(publish(), codes.OK)
		r.call(publishAt("/gone"), codes.OK)
		r.put("/gone", mounts.PathState{NoParent: true})
		r.script(cue{code: codes.Unavailable, idle: true})
		r.call(publishAt("/failed"), codes.Unavailable)
		time.Sleep(25 * time.Hour)
		r.call(detach("a"), codes.OK)
		synctest.Wait()
		if left := r.core.Records(volume); len(left) != 1 || left[0].Path != target || left[0].PodUID != "uid" || !left[0].Mounted {
			r.Errorf("left: %+v", left)
		}
	})
}

func TestRepublishFromTheRecord(t *testing.T) {
	test(t, "new secrets and a restart go through", func(r *rig) {
		r.use(r.builtin("republish", `{"minInterval":"5m"}`))
		request := publish()
		for _, step := range []struct {
			secret      string
			crash, sent bool
		}{{"a", false, true}, {"a", false, false}, {"b", false, true}, {"b", true, true}, {"b", false, false}} {
			if step.crash {
				r.crash()
			}
			request.Secrets = map[string]string{"token": step.secret}
			if r.call(request, codes.OK); (len(r.takeSent()) == 1) != step.sent {
				r.Errorf("%+v: sent is wrong", step)
			}
		}
	})
}

func TestStickyRoute(t *testing.T) {
	test(t, "a volume stays with the instance that staged it", func(r *rig) {
		r.setup.Sticky = true
		r.use()
		r.call(stage(), codes.OK)
		r.crash()
		r.call(publish(), codes.OK)
		r.kill()
		r.call(&csi.NodeExpandVolumeRequest{VolumeId: volume, VolumePath: target}, codes.OK)
		r.wantSent(staged, published, policy.NodeExpandVolume)
		if a, b, c := r.routes[0].Prefer, r.routes[1].Prefer, r.routes[2].Prefer; a != "" || b != "i" || c != "" {
			r.Errorf("preferred %q, %q, %q", a, b, c)
		}
	})
}
