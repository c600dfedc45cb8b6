package operation_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"
)

func TestG4ExpiredIntentStaysExpired(t *testing.T) {
	test(t, "a failed repeat", func(r *rig) {
		r.script(cue{code: codes.Internal}, cue{code: codes.Internal})
		r.call(publish(), codes.Internal)
		time.Sleep(11 * time.Minute)
		r.use(r.builtin("rollback", ""))
		r.call(publish(), codes.Unavailable)
		r.wantSent("NodePublishVolume", "NodePublishVolume")
	})
}

func TestG10RepeatAfterADeadInstanceWritesNothing(t *testing.T) {
	test(t, "publish", func(r *rig) {
		r.script(cue{dies: true})
		r.call(publish(), codes.Unavailable)
		r.call(publish(), codes.OK)
		before := r.journal.Commits()
		r.call(publish(), codes.OK)
		if wrote := r.journal.Commits() - before; wrote != 0 {
			r.Errorf("an unchanged repeat made %d commits", wrote)
		}
	})
}
