package guard

import (
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// These caps end an operation however a policy loops or waits (G9).
const (
	maxAttempts  = 32
	maxDelay     = 10 * time.Minute
	maxPause     = time.Hour
	maxOutlive   = 24 * time.Hour
	maxAwait     = 2 * time.Minute
	maxProbe     = time.Minute
	maxKeepReply = 10 * time.Minute
)

// Limit stands in for a guarantee where one of the core's own caps refuses.
const Limit = "limit"

// Schedule says whether a call may be scheduled, and for how long it may outlive its caller.
func Schedule(m *method.Method, s *policy.Schedule) (outlive time.Duration, refusal *Refusal) {
	return capped(s.OutliveMs, maxOutlive), mayWait(m)
}

// Pause returns how long a queue is held back. The queue is the policy's own.
func Pause(p *policy.Pause) time.Duration { return capped(p.ForMs, maxPause) }

// Delay returns how long a call waits before its first attempt.
func Delay(s *policy.Schedule) time.Duration { return capped(s.DelayMs, maxDelay) }

// Slot returns how long an attempt may keep its slot in the queue, or 0 for as long as it runs.
func Slot(q *policy.Queue) time.Duration { return capped(q.SlotMs, maxOutlive) }

// RetryDelay returns how long a retry waits.
func RetryDelay(r *policy.Retry) time.Duration { return capped(r.DelayMs, maxDelay) }

// AwaitMount returns how long a success waits for its mount. Only a stage and a publish have one.
func AwaitMount(m *method.Method, d *policy.Decision) time.Duration {
	if !m.SetsUp() || !m.Node {
		return 0
	}
	return capped(d.AwaitMountMs, maxAwait)
}

// ProbeLimit returns how long a mount has to answer a policy's probe.
func ProbeLimit(ms int64) time.Duration {
	if ms <= 0 {
		return mounts.ProbeLimit
	}
	return capped(ms, maxProbe)
}

// Attempts is what an operation has done so far.
type Attempts struct {
	Count int
	// History and UndoUnconfirmed are those of the latest attempt.
	History         policy.History
	UndoUnconfirmed bool
	// Deadline is zero if the operation has none.
	Deadline time.Time
}

// Retry says whether another attempt may start after the delay.
func Retry(s State, done Attempts, delay time.Duration) *Refusal {
	if refusal := mayWait(s.Method); refusal != nil {
		return refusal
	}
	switch {
	case done.Count >= maxAttempts:
		return refuse(Limit, fmt.Sprintf("an operation has at most %d attempts", maxAttempts))
	case !done.Deadline.IsZero() && delay >= done.Deadline.Sub(s.Now):
		return refuse(Limit, "the next attempt would start after the deadline")
	case done.UndoUnconfirmed:
		return refuse("G4", "the undo was not confirmed")
	case s.Method.SetsUp():
		return OverLeftover(s, done.History)
	default:
		return nil
	}
}

// RetryBudget refuses a retry that the driver's budget did not pay for.
func RetryBudget(paid bool) *Refusal {
	if !paid {
		return refuse(Limit, "the driver's retry budget is used up")
	}
	return nil
}

func mayWait(m *method.Method) *Refusal {
	if m.Kind == policy.Kind_IDENTITY {
		return refuse("G2", "identity and capability calls never wait")
	}
	return nil
}

func capped(ms int64, most time.Duration) time.Duration {
	return time.Duration(min(ms, most.Milliseconds())) * time.Millisecond
}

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
