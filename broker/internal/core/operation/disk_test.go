package operation_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// wantHeld makes a call that ends OK, and checks how long it took.
func (r *rig) wantHeld(request proto.Message, least, most time.Duration) {
	r.Helper()
	began := time.Now()
	r.call(request, codes.OK)
	if took := time.Since(began); took < least || took > most {
		r.Errorf("%s took %s, want %s to %s", nameOf(request), took, least, most)
	}
}

func TestG11Lease(t *testing.T) {
	failsMeanwhile := func(r *rig) { r.script(cue{meanwhile: func() { r.disk.fail(true) }}) }
	test(t, "an OK whose success cannot be stored waits the lease out, once", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		failsMeanwhile(r)
		r.wantHeld(publish(), 30*time.Second, 30*time.Second)
		r.wantHeld(publish(), 0, 0)
	})
	test(t, "it passes as soon as the disk is well", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		failsMeanwhile(r)
		time.AfterFunc(5*time.Second, func() { r.disk.fail(false) })
		r.wantHeld(publish(), 5*time.Second, 7*time.Second)
	})
	test(t, "nothing waits while no policy enforces", func(r *rig) {
		failsMeanwhile(r)
		r.wantHeld(publish(), 0, 0)
	})
	test(t, "an attach never waits", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		failsMeanwhile(r)
		r.wantHeld(attach("a"), 0, 0)
	})
	for away, want := range map[time.Duration][]string{15 * time.Second: {unpublished, published}, 31 * time.Second: {published}} {
		test(t, "a renewed intent, read "+away.String()+" after a crash", func(r *rig) {
			r.script(cue{code: codes.Internal})
			r.use(r.builtin("readonly", ""))
			r.call(publish(), codes.Internal)
			time.Sleep(5 * time.Minute)
			r.disk.fail(true)
			time.Sleep(away)
			r.crash()
			r.takeSent()
			r.use(r.builtin("rollback", ""))
			r.call(publish(), codes.OK)
			r.wantSent(want...)
		})
	}
	test(t, "a leftover whose undo cannot be written fails no repeat", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.script(cue{code: codes.Internal, meanwhile: func() { r.disk.fail(true) }})
		r.call(publish(), codes.Unavailable)
		r.call(publish(), codes.OK)
		r.wantSent(published, published)
	})
}

func TestG11TheJournalKeepsLittleOfALargeRequest(t *testing.T) {
	huge := strings.Repeat("x", 1<<20)
	test(t, "a teardown still has the ordinary keys", func(r *rig) {
		var seen map[string]string
		r.use(r.load("custom", decider(func(e *policy.Event) *policy.Decision {
			if method.Find(e.Method).Teardown() {
				seen = e.Request.VolumeContext
			}
			return nil
		}), ""))
		request := publish()
		request.VolumeContext = map[string]string{"tier": "gold", "blob": huge}
		r.call(request, codes.OK)
		r.call(unpublish(), codes.OK)
		if len(seen) != 1 || seen["tier"] != "gold" {
			r.Errorf("the teardown has %d keys, and tier is %q", len(seen), seen["tier"])
		}
	})
	test(t, "a huge ID gets no record", func(r *rig) {
		r.call(attach(huge), codes.OK)
		if stored := r.disk.stored(); len(stored) != 0 {
			r.Errorf("%d records are stored", len(stored))
		}
	})
}
