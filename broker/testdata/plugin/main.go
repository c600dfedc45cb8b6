// Command plugin is a go-plugin policy that rejects DeleteVolume with the
// words in its setting "say".
package main

import (
	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

type sayer struct{ words string }

func (p *sayer) Configure(s *policy.Setup) *policy.Manifest {
	p.words = s.String("say", "nothing", "The reason to give.")
	return &policy.Manifest{Name: "sayer", Hooks: []*policy.Hook{{Methods: []string{policy.DeleteVolume}, Before: true}}}
}

func (p *sayer) Decide(*policy.Event) *policy.Decision {
	return policy.Reject(policy.Code_ABORTED, p.words)
}

func init() { module.Register(func() policy.Policy { return &sayer{} }) }

func main() { module.Serve() }
