// Command dials is a module that tries the network, which in Wasm is only Go's imitation of one.
package main

import (
	"errors"
	"net"

	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

func init() { module.Register(func() policy.Policy { return &dials{} }) }

func main() { module.Serve() }

type dials struct{ log func(string) }

func (p *dials) Configure(s *policy.Setup) *policy.Manifest {
	p.log = s.Log
	return nil
}

func (p *dials) Decide(e *policy.Event) *policy.Decision {
	err := errors.New("no need")
	switch e.GetRequest().GetVolumeId() {
	case "dial":
		_, err = net.Dial("tcp", "127.0.0.1:9")
	case "lookup":
		_, err = net.LookupHost("db.invalid")
	}
	if e.GetRequest().GetName() == "panic" {
		panic("the service is away")
	}
	p.log(err.Error())
	return policy.Report(err.Error())
}
