package profile

import "os"

// nomadDeadline is not for kubelet, which repeats a call that was cut off, and would wait longer for one that hangs.
func nomadDeadline() Policy {
	return Policy{
		Name: "nomad-deadline", Use: "deadline", Settings: "{timeout: 30m}",
		Methods: []string{"NodeStageVolume", "NodePublishVolume"},
		Why:     "A Nomad agent that restarts takes any mount for finished, so a mount must be finished although its caller has gone.",
	}
}

// PoliciesHere is Policies, with what the orchestrator that started this process needs. Nomad names the allocation in each task's environment.
func (p *Profile) PoliciesHere() []Policy {
	if os.Getenv("NOMAD_ALLOC_ID") == "" {
		return p.Policies()
	}
	return append(p.Policies(), nomadDeadline())
}
