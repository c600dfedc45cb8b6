package guard

import "github.com/csiward/csiward/plugins/policy"

// Replace says whether a policy may change the driver's error code (G3, G5).
func Replace(s State, grants Grants, from, to policy.Code) *Refusal {
	switch {
	case from == to:
		return nil
	case !s.Final(from) && s.Final(to):
		return refuse("G3", "the error is not final, and a final one would stop the caller from cleaning up")
	case from.Final() && !to.Final() && BareTarget(s):
		return refuse("G3", "the attempt left a bare target directory, which kubelet deletes only after a final code")
	default:
		return readAsOK(s, grants, to)
	}
}

// Final reports whether this call's caller takes the code as final. The
// provisioner gives up on RESOURCE_EXHAUSTED, which kubelet does not.
func (s State) Final(code policy.Code) bool {
	return code.Final() || code == policy.Code_RESOURCE_EXHAUSTED && s.Method.Name == policy.CreateVolume
}

// readAsOK holds NOT_FOUND on a teardown to the rule for OK: Nomad reads it so.
func readAsOK(s State, grants Grants, code policy.Code) *Refusal {
	if s.Method.Teardown() && code == policy.Code_NOT_FOUND {
		return Answer(s, grants, Proof{})
	}
	return nil
}

// Reject says whether a rejection may keep its code (G3, G5). Where it may not,
// the call is still rejected, with UNAVAILABLE.
func Reject(s State, grants Grants, code policy.Code) *Refusal {
	if refusal := readAsOK(s, grants, code); refusal != nil || !code.Final() {
		return refusal
	}
	if s.Record.Exists() {
		return refuse("G3", "the journal has a record of an earlier call, which the caller may have to clean up")
	}
	return nothingMounted(s)
}

// Fail says whether a failed success may keep its code (G3). Where it may not,
// the call still fails, with UNAVAILABLE.
func Fail(s State, code policy.Code, undone bool) *Refusal {
	switch {
	case !s.Final(code) || !s.Method.Changes():
		return nil
	case !undone:
		return refuse("G3", "the driver did the work and it was not undone, so the caller must go on or clean up")
	case MountPending(s):
		return refuse("G3", "the driver's mount may yet appear, so the caller must go on or clean up")
	default:
		return nothingMounted(s)
	}
}

func nothingMounted(s State) *Refusal {
	switch {
	case s.Method.Subject == "" || !s.Method.Node:
		return nil
	case !s.Path.Evidence:
		return refuse("G3", "something may be mounted at the path: "+s.Path.Why)
	case s.Path.Mounted:
		return refuse("G3", "something is mounted at the path")
	default:
		return nil
	}
}

// Final says whether any error, whoever made it, may reach the caller with this code (G3).
func Final(s State, code policy.Code, undoUnconfirmed bool) *Refusal {
	switch {
	case !code.Final():
		return nil
	case s.InDoubt:
		return refuse("G3", "an earlier call is in doubt, and the driver may still be running it")
	case undoUnconfirmed && !BareTarget(s):
		return refuse("G3", "the undo was not confirmed")
	default:
		return nil
	}
}

// AbandonsCreate says whether a rejection may end the call at all (G3). After a
// final code the caller forgets the name, and whatever the driver has made or is
// making under it would be left for good.
func AbandonsCreate(s State, code policy.Code) *Refusal {
	if s.Method.Creates != "" && s.Record.Exists() && s.Final(code) {
		return refuse("G3", "an earlier call for this name reached the driver, and no caller has heard how it ended")
	}
	return nil
}
