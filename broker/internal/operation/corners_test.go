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
