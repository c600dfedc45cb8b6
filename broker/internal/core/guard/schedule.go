package guard

import (
	"math"
	"path/filepath"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

const maxKeepReply = 10 * time.Minute

// AwaitDevice returns how long a call waits for its device. Only a stage and a publish
// do, and only for a path under /dev, so a policy cannot send the broker to a hung mount.
func AwaitDevice(m *method.Method, s *policy.Schedule) time.Duration {
	if !m.SetsUp() || !m.Node || !strings.HasPrefix(filepath.Clean(s.AwaitDevice), "/dev/") {
		return 0
	}
	return capped(max(s.AwaitDeviceMs, 0), maxAwait)
}

// KeepReply returns how long a list's reply is kept, and the size of its pages.
func KeepReply(m *method.Method, s *policy.Schedule) (keep time.Duration, pageBytes int) {
	if m.Name != policy.ListVolumes && m.Name != policy.ListSnapshots {
		return 0, 0
	}
	return capped(max(s.KeepReplyMs, 0), maxKeepReply), int(min(max(s.PageBytes, 0), math.MaxInt32))
}
