// Command referee is a module that reports on each publish and unpublish. For a
// volume with the ID NAME.METHOD.ACT, the one called NAME does ACT on that method.
package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

func init() { module.Register(func() policy.Policy { return &referee{} }) }

func main() { module.Serve() }

type referee struct {
	name string
	log  func(string)
	kept [][]byte
}

func (r *referee) Configure(s *policy.Setup) *policy.Manifest {
	r.name, r.log = s.String("name", "", "The name that volume IDs call it by."), s.Log
	methods := []string{policy.NodePublishVolume, policy.NodeUnpublishVolume}
	return &policy.Manifest{Name: "referee", Hooks: []*policy.Hook{{Methods: methods, Before: true}}}
}

func (r *referee) Decide(e *policy.Event) *policy.Decision {
	id := e.GetRequest().GetVolumeId()
	act, addressed := strings.CutPrefix(id, r.name+"."+e.GetMethod()+".")
	if !addressed {
		return policy.Report("seen by " + r.name)
	}
	r.log(fmt.Sprintf("%s is in process %d.", id, os.Getpid()))
	switch act {
	case "reject":
		return policy.Reject(policy.Code_PERMISSION_DENIED, "refused by "+r.name)
	case "loop":
		for {
		}
	case "hog":
		for {
			r.kept = append(r.kept, make([]byte, 4<<20))
		}
	case "wait":
		time.Sleep(time.Hour)
	}
	panic("a trap")
}
