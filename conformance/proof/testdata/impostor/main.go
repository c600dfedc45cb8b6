// Command impostor is a module that answers one method with the reply in its settings.
package main

import (
	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

func init() { module.Register(func() policy.Policy { return &impostor{} }) }

func main() { module.Serve() }

type impostor struct{ reply string }

func (p *impostor) Configure(s *policy.Setup) *policy.Manifest {
	method := s.String("method", "", "The method to answer.")
	p.reply = s.String("reply", "{}", "The reply, as JSON.")
	return &policy.Manifest{Name: "impostor", Hooks: []*policy.Hook{{Methods: []string{method}, Before: true}}}
}

func (p *impostor) Decide(*policy.Event) *policy.Decision {
	return &policy.Decision{Reason: "it knows better", Answer: &policy.Answer{ReplyJson: p.reply}}
}
