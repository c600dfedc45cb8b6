package serve

import (
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/plugins/policy"
)

// both tells two observers of every operation.
type both [2]trace.Observer

func (b both) Begin(c trace.Call) trace.Operation {
	return bothOperations{b[0].Begin(c), b[1].Begin(c)}
}

type bothOperations [2]trace.Operation

func (b bothOperations) Enter(s trace.State) {
	b[0].Enter(s)
	b[1].Enter(s)
}

func (b bothOperations) Step(s trace.Step) {
	b[0].Step(s)
	b[1].Step(s)
}

func (b bothOperations) End(code policy.Code, message string) {
	b[0].End(code, message)
	b[1].End(code, message)
}
