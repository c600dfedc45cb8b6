package evidence

import (
	"strings"
	"testing"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

func TestDamage(t *testing.T) {
	s := Source{Book: newBook(t.Cleanup)}
	s.Book.Apply(journal.Key{Subject: method.Stage, Volume: "v", Location: "/stage"},
		journal.Assumed{Success: journal.Success{At: time.Now(), WritableDevice: "8:16"}})
	for _, c := range []struct {
		device, options string
		want            policy.Damage
	}{
		{"8:16", "rw,errors=remount-ro", policy.Damage_UNDAMAGED},
		{"8:16", "ro,errors=remount-ro", policy.Damage_TURNED_READ_ONLY},
		{"7:0", "ro", policy.Damage_UNDAMAGED},
		{"7:0", "rw,emergency_ro", policy.Damage_TURNED_READ_ONLY},
		{"7:0", "rw,emergency_ro,shutdown", policy.Damage_SHUT_DOWN},
	} {
		at := mounts.PathState{Top: &mounts.Mount{Device: c.device, SuperOptions: strings.Split(c.options, ",")}}
		if got := s.Damage("v", at, mounts.Answer{}); got != c.want {
			t.Errorf("%s on %s: got %s, want %s", c.options, c.device, got, c.want)
		}
	}
}

// unmounted is a mount table in which every path has this content.
type unmounted struct {
	Mounts
	content mounts.Content
}

func (u unmounted) Look(string) mounts.PathState {
	return mounts.PathState{Evidence: true, Content: u.content}
}

// A pod can run for weeks with no call, and its record is what makes its target first after a reboot.
func TestTheRecordOfAMountOutlastsARebootWhileItsPathIsThere(t *testing.T) {
	r := journal.Record{Key: journal.Key{Subject: method.Publish, Volume: "v", Location: "/target"}, LeftMount: true}
	for content, want := range map[mounts.Content]bool{mounts.Empty: false, mounts.Absent: true} {
		if got := (Source{SeesMounts: true, Mounts: unmounted{content: content}}).Stale(r); got != want {
			t.Errorf("with content %d the record is stale: %t", content, got)
		}
	}
}
