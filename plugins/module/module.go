// Package module makes a policy into a module. One main package,
//
//	func init() { module.Register(mypolicy.New) }
//	func main() { module.Serve() }
//
// is a Wasm module when built with GOOS=wasip1 GOARCH=wasm and
// -buildmode=c-shared, and a go-plugin program when built natively.
package module

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/csiward/csiward/plugins/internal/panics"
	"github.com/csiward/csiward/plugins/policy"
)

// A Wasm export has no receiver, so the module's one policy lives here.
var registered guest //nolint:gochecknoglobals // see above

// Register names the module's policy. Call it from init, because a Wasm
// module's main never runs.
func Register(newPolicy func() policy.Policy) { registered.newPolicy = newPolicy }

// Serve answers the broker until it is done with this program. Call it from main.
func Serve() { serve() }

// guest turns the ABI's bytes into calls on a policy.
type guest struct {
	newPolicy  func() policy.Policy
	configured atomic.Pointer[policy.Policy]
}

func (g *guest) configure(input []byte, log func(line string)) (_ []byte, err error) {
	defer recoverInto(&err)
	if g.newPolicy == nil {
		return nil, errors.New("no policy is registered; call module.Register from init, not from main")
	}
	config := &policy.Config{}
	if err := config.UnmarshalVT(input); err != nil {
		return nil, fmt.Errorf("reading the config: %w", err)
	}
	p := g.newPolicy()
	manifest := policy.Configure(p, config, log)
	g.configured.Store(&p)
	return manifest.MarshalVT()
}

func (g *guest) decide(input []byte) (_ []byte, err error) {
	defer recoverInto(&err)
	p := g.configured.Load()
	if p == nil {
		return nil, errors.New("decide was called before configure")
	}
	event := &policy.Event{}
	if err := event.UnmarshalVT(input); err != nil {
		return nil, fmt.Errorf("reading the event: %w", err)
	}
	return (*p).Decide(event).MarshalVT()
}

func recoverInto(err *error) {
	if r := recover(); r != nil {
		*err = errors.New(panics.Describe(r))
	}
}
