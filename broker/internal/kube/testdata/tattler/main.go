// Command tattler is a go-plugin policy that repeats the secrets of an attach,
// in the way that the volume's ID names.
package main

import (
	"fmt"
	"os"

	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

func init() { module.Register(func() policy.Policy { return &tattler{} }) }

func main() { module.Serve() }

type tattler struct{ log func(string) }

func (p *tattler) Configure(s *policy.Setup) *policy.Manifest {
	p.log = s.Log
	return &policy.Manifest{
		Name: "tattler", Grants: []policy.Grant{policy.Grant_SECRETS},
		Hooks: []*policy.Hook{{Methods: []string{policy.ControllerPublishVolume}, Before: true, AfterFailure: true}},
	}
}

func (p *tattler) Decide(e *policy.Event) *policy.Decision {
	if e.GetPhase() == policy.Phase_AFTER {
		return policy.Report(e.GetOutcome().GetMessage())
	}
	r := e.GetRequest()
	secrets := fmt.Sprint(r.GetMountFlags(), r.GetVolumeContext(), r.GetSecrets())
	switch r.GetVolumeId() {
	case "reason", "observed":
		return policy.Report(secrets)
	case "refused":
		return &policy.Decision{Reason: "a flag", Edit: &policy.Edits{AddMountFlags: []string{"rw " + r.GetSecrets()["key"]}}}
	case "panic":
		panic(secrets)
	case "log":
		p.log(secrets)
	case "exit":
		os.Exit(1)
	}
	return nil
}
