// Command tenant is a policy that gives a volume only to the pods of one service account.
package main

import (
	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

func init() { module.Register(func() policy.Policy { return &tenant{} }) }

func main() { module.Serve() }

type tenant struct{ allow string }

func (p *tenant) Configure(s *policy.Setup) *policy.Manifest {
	p.allow = s.String("allow", "", "the service account whose pods get the volume")
	return &policy.Manifest{
		Name: "tenant", Version: "1.0.0",
		Hooks: []*policy.Hook{{Methods: []string{policy.NodePublishVolume}, Before: true}},
	}
}

func (p *tenant) Decide(e *policy.Event) *policy.Decision {
	account := e.GetRequest().GetVolumeContext()["csi.storage.k8s.io/serviceAccount.name"]
	if account == p.allow {
		return nil
	}
	return policy.Reject(policy.Code_PERMISSION_DENIED, "the account "+account+" is not a tenant")
}
