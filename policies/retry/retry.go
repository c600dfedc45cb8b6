// Package retry repeats a failed call inside its deadline.
package retry

import (
	"fmt"
	"slices"
	"time"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/failure"
)

const (
	// maxAttempts is the core's cap on one operation.
	maxAttempts       = 32
	defaultBackoff    = 200 * time.Millisecond
	defaultMaxBackoff = 5 * time.Second
)

type retry struct {
	attempts            int
	on                  failure.Pattern
	backoff, maxBackoff time.Duration
}

// New returns the retry policy.
func New() policy.Policy { return &retry{} }

func (p *retry) Configure(s *policy.Setup) *policy.Manifest {
	p.attempts = s.Int("attempts", 3, "Attempts in all, the first included.")
	p.on = failure.Read(s.Settings, policy.Code_UNAVAILABLE, policy.Code_ABORTED)
	p.backoff = s.Duration("backoff", defaultBackoff, "The longest wait before the second attempt. It doubles each time.")
	p.maxBackoff = s.Duration("maxBackoff", defaultMaxBackoff, "The longest wait before any attempt.")

	if p.attempts < 1 || p.attempts > maxAttempts {
		s.Problem("attempts", fmt.Sprintf("counts the first attempt too; write a number from 1 to %d", maxAttempts))
	}
	if slices.Contains(p.on.Codes, policy.Code_UNIMPLEMENTED) {
		s.Problem("codes", "the CSI spec forbids retrying UNIMPLEMENTED; remove it")
	}
	switch {
	case !s.Has("maxBackoff"):
		p.maxBackoff = max(p.maxBackoff, p.backoff)
	case s.Has("backoff") && p.maxBackoff < p.backoff:
		s.Problem("maxBackoff", fmt.Sprintf("is shorter than backoff (%s); raise it or lower backoff", p.backoff))
	}

	m := &policy.Manifest{Name: "retry", Summary: "Repeats a failed call with back-off, inside its deadline."}
	if p.attempts == 1 {
		m.Warnings = []string{"attempts is 1, so nothing is retried"}
		return m
	}
	m.Hooks = []*policy.Hook{{
		Kinds:        []policy.Kind{policy.Kind_READ, policy.Kind_LIST, policy.Kind_CHANGE, policy.Kind_TEARDOWN},
		AfterFailure: true,
		Facts:        []policy.Fact{policy.Fact_DEATHS},
	}}
	return m
}

func (p *retry) Decide(e *policy.Event) *policy.Decision {
	o := e.GetOutcome()
	delay := p.delayMs(e)
	switch {
	case int(e.GetAttempt()) >= p.attempts, !p.on.Matches(o.GetCode(), o.GetMessage()):
		return nil
	case o.GetDelivery() == policy.Delivery_UNSENT:
		return nil // The call has already waited for the driver as long as waitForDriver allows.
	case o.GetDelivery() == policy.Delivery_LOST && (e.GetKind() == policy.Kind_READ || e.GetKind() == policy.Kind_LIST):
		return nil // The core has sent it twice, and it may be what kills the driver.
	case e.GetKind() == policy.Kind_LIST && o.GetCode() == policy.Code_ABORTED:
		return nil // The token is bad, and will stay so.
	case e.GetTimeLeftMs() != 0 && delay >= e.GetTimeLeftMs():
		return nil // The driver's error tells the caller more than a timeout would.
	}
	if why := mayKillDriver(e); why != "" {
		return &policy.Decision{Reason: "not repeated: " + why, Hint: "not repeated, since " + why + "; see the driver's log"}
	}
	return &policy.Decision{
		Reason: fmt.Sprintf("attempt %d of %d ended with %s", e.GetAttempt(), p.attempts, o.GetCode()),
		Retry:  &policy.Retry{DelayMs: delay},
	}
}

// mayKillDriver says why another attempt could take the driver from every other volume. The one call
// that is repeated after a death is one that a pod waits for and that ran alone: Nomad would not repeat
// it, and where kubelet would, hold counts this attempt in place of that one.
func mayKillDriver(e *policy.Event) (why string) {
	deaths := e.GetFacts().GetDeaths()
	switch {
	case len(deaths) == 0 || !failure.RanAt(deaths[0]):
		return ""
	case len(deaths) > 1 && failure.RanAt(deaths[1]):
		return "a call for this volume was running at each of the driver's last two deaths"
	case e.GetOutcome().GetDelivery() != policy.Delivery_LOST:
		return ""
	case deaths[0].GetAlone() && failure.StartsPod(e.GetMethod()) && !slices.ContainsFunc(deaths[1:], failure.RanAt):
		return ""
	default:
		return "the driver died while it ran this call"
	}
}

// delayMs is between half and all of the back-off, so that calls that failed
// together do not come back together.
func (p *retry) delayMs(e *policy.Event) int64 {
	full, limit := p.backoff.Milliseconds(), p.maxBackoff.Milliseconds()
	for n := int32(1); n < e.GetAttempt() && full < limit; n++ {
		full *= 2
	}
	full = min(full, limit)
	return full - int64(e.GetRandom()>>1)%(full/2+1)
}
