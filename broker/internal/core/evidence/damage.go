package evidence

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// Damage says what has happened to the filesystem of one of the volume's mounts.
// The kernel announces no such change, so refresh the table before the look.
//
// Recent ext4 stays rw and adds a word to its superblock's options. Elsewhere the
// superblock turns ro, which is also how a read-only image looks, so that counts
// only if the journal saw the filesystem writable.
func (s Source) Damage(volume string, m *mounts.Mount) policy.Damage {
	switch {
	case slices.Contains(m.SuperOptions, "shutdown"):
		return policy.Damage_SHUT_DOWN
	case slices.Contains(m.SuperOptions, "emergency_ro"),
		slices.Contains(m.SuperOptions, "ro") && s.wasWritable(volume, m.Device):
		return policy.Damage_TURNED_READ_ONLY
	default:
		return policy.Damage_UNDAMAGED
	}
}

func (s Source) wasWritable(volume, device string) bool {
	for r := range s.Book.With(journal.Writable, volume) {
		if r.Success.WritableDevice == device {
			return true
		}
	}
	return false
}

// WritableDevice returns the device of the mount at the path, if its filesystem is writable.
func WritableDevice(p mounts.PathState) string {
	if p.Top == nil || !slices.Contains(p.Top.SuperOptions, "rw") {
		return ""
	}
	return p.Top.Device
}
