package serve

import (
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/plugins/policy"
)

// observerPair passes every operation on to two observers.
type observerPair [2]trace.Observer

func (b observerPair) Begin(c trace.Call) trace.Operation {
	return operationPair{b[0].Begin(c), b[1].Begin(c)}
}

type operationPair [2]trace.Operation

func (b operationPair) Enter(s trace.State) {
	b[0].Enter(s)
	b[1].Enter(s)
}

func (b operationPair) Step(s trace.Step) {
	b[0].Step(s)
	b[1].Step(s)
}

func (b operationPair) End(code policy.Code, message string) {
	b[0].End(code, message)
	b[1].End(code, message)
}
