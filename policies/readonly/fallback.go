package readonly

import (
	"regexp"

	"github.com/csiward/csiward/plugins/policy"
)

// unwritable matches what mount(2), mount(8) and fsck say of a read-only device or export.
var unwritable = regexp.MustCompile(`(?is)read[- ]only|write[- ]protect|\bEROFS\b|/dev/.*permission denied|permission denied.*/dev/`)

// repeatReadonly is for a reader's disk that was attached read-only, where a writable mount cannot
// succeed. It must not follow any other error, which may pass: kubelet sends only the first of a volume's access
// modes, so the pod may be one that writes, and would have started with the caller's own repeat.
func repeatReadonly(e *policy.Event) *policy.Decision {
	outcome, past, edit := e.GetOutcome(), e.GetFacts().GetPast(), readonlyEdits(e)
	refused := mountFailed(outcome) || outcome.GetDelivery() == policy.Delivery_ANSWERED &&
		(outcome.GetCode() == policy.Code_INVALID_ARGUMENT || outcome.GetCode() == policy.Code_PERMISSION_DENIED)
	if !refused || edit.SizeVT() == 0 || !unwritable.MatchString(outcome.GetMessage()) {
		return nil
	}
	d := &policy.Decision{
		Reason: "the access mode is " + e.GetRequest().GetAccessMode().String() + " and the writable call failed, so it is repeated read-only",
		Retry:  &policy.Retry{Edit: edit},
	}
	switch {
	case !past.GetLeftover():
		return d
	case past.GetUndoAllowed() && e.GetFacts().GetTarget().GetEmpty():
		d.Undo = true // nothing is repeated over a leftover, even a bare directory
		return d.On(policy.Ground_SUSPICION)
	default:
		return nil // The mount itself has worked, and the caller's own repeat may accept it.
	}
}
