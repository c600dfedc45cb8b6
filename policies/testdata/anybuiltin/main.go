// Command anybuiltin is a module that runs the built-in named by its setting
// "builtin", so that one build serves the tests of them all.
package main

import (
	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

type chosen struct{ policy.Policy }

func (c *chosen) Configure(s *policy.Setup) *policy.Manifest {
	c.Policy = policies.New(s.Choice("builtin", policies.Names(), "The built-in to run."))
	return c.Policy.Configure(s)
}

func init() { module.Register(func() policy.Policy { return &chosen{} }) }

func main() { module.Serve() }
