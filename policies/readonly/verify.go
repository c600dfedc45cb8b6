package readonly

import (
	"fmt"
	"slices"
	"time"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/settle"
)

type verifier struct{ settle time.Duration }

// Verifier returns the check alone. The broker runs it for any other policy that makes a publish read-only.
func Verifier() policy.Policy { return &verifier{} }

func (v *verifier) Configure(s *policy.Setup) *policy.Manifest {
	v.settle = settle.Read(s.Settings)
	return &policy.Manifest{Hooks: []*policy.Hook{verifyHook()}, SkipsLivePublishes: true}
}

func (v *verifier) Decide(e *policy.Event) *policy.Decision {
	return verify(e, v.settle, "it makes this publish read-only", "let the pod write by leaving the volume out of the policy")
}

func verifyHook() *policy.Hook {
	return &policy.Hook{Methods: []string{policy.NodePublishVolume}, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_PAST, policy.Fact_MOUNTS}}
}

func verify(e *policy.Event, wait time.Duration, why, wayOut string) *policy.Decision {
	target, path := e.GetFacts().GetTarget(), e.GetRequest().GetTargetPath()
	isNew := e.GetFacts().GetPast().GetLastSuccessMs() == 0
	switch {
	case isBlock(e), e.GetRequest().GetReadonly():
		return nil // The container runtime enforces the caller's own readonly.
	case !target.GetMounted():
		d := policy.Report(fmt.Sprintf("%s, but the broker sees no mount at %s to verify", why, path))
		if target != nil && isNew {
			return settle.First(wait, d)
		}
		return d
	case slices.Contains(target.GetOptions(), "ro"), slices.Contains(target.GetSuperOptions(), "ro"):
		return nil
	case isNew && (e.GetEdits().GetReadonly() || slices.Contains(e.GetEdits().GetAddMountFlags(), "ro")):
		return policy.Fail(policy.Code_FAILED_PRECONDITION, fmt.Sprintf(
			"%s, but the driver mounted %s writable; set readOnly on the pod's claim, or %s", why, path, wayOut))
	}
	return policy.Report(fmt.Sprintf("%s, but %s is writable; it was not published under this policy, and is left as it is", why, path))
}
