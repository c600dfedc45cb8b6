package bundle

import (
	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/plugins"
)

// These figures follow from the measurements in docs/performance.md.
const (
	// BaseMemory is enough for a broker with built-ins and rules.
	BaseMemory = 64 << 20
	// A Wasm module's compiled code and instances take about this many times its size.
	wasmFactor = 18
	// goModuleMemory is what the SDK's usual module takes. It also stands for a module that is not at hand.
	goModuleMemory = 64 << 20
	programMemory  = 32 << 20
	memoryStep     = 16 << 20
)

// Memory estimates what a broker with this config needs, in bytes.
func (b *Bundle) Memory() int64 {
	total := int64(BaseMemory)
	for _, d := range b.outline.Drivers {
		for _, p := range d.Policies {
			total += policyMemory(p)
		}
	}
	return (total + memoryStep - 1) / memoryStep * memoryStep
}

func policyMemory(p broker.PolicyOutline) int64 {
	if p.Exec != "" {
		return programMemory
	}
	if p.Wasm == "" {
		return 0
	}
	module, err := plugins.ReadWasm(p.Wasm)
	if err != nil {
		return goModuleMemory
	}
	return wasmFactor * int64(len(module))
}
