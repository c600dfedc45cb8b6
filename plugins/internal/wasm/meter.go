package wasm

import (
	"encoding/binary"
	"slices"
)

const (
	// A unit of fuel buys 64 bytes of code or of a bulk operation, and a tank a few milliseconds at most.
	unitShift = 6
	tank      = 1 << 16

	importSection = 2
	globalSection = 6
	exportSection = 7
)

// meter rewrites a module to count its own work, and to call read_input for no bytes
// whenever a tank is used up. That call lets the Go scheduler in, and ends a guest that is
// overdue. wazero's own check does the same at every turn of a loop, at several times the cost.
//
// It returns nil for a module that it does not wholly understand, which then gets wazero's check.
func meter(module []byte) []byte {
	const header = uint64(len(wasmMagic) + 4)
	var g gauge
	r := reader{rest: module}
	out := append(make([]byte, 0, len(module)+len(module)/8), r.take(header)...)
	for len(r.rest) > 0 && !r.bad {
		id, section := r.take(1), r.take(r.number())
		if r.bad {
			return nil
		}
		switch id[0] {
		case importSection:
			g.readInput, g.imported = findReadInput(section)
		case globalSection:
			section = g.withGlobals(section)
		case exportSection: // the next after the globals, and every policy has one
			if !g.declared {
				out = appendSection(out, globalSection, g.withGlobals([]byte{0}))
			}
		case codeSection:
			if section = g.withCharges(section); section == nil {
				return nil
			}
		}
		out = appendSection(out, id[0], section)
	}
	if r.bad || !g.imported {
		return nil
	}
	return out
}

func appendSection(out []byte, id byte, section []byte) []byte {
	return append(binary.AppendUvarint(append(out, id), uint64(len(section))), section...)
}

// findReadInput gives up on imports other than functions, which would shift the globals.
func findReadInput(section []byte) (index uint64, found bool) {
	r := reader{rest: section}
	for i, count := uint64(0), r.number(); i < count; i++ {
		from, name, kind := r.take(r.number()), r.take(r.number()), r.number()
		if r.number(); r.bad || kind != 0 {
			return 0, false
		}
		if string(from) == "csiward" && string(name) == "read_input" {
			index, found = i, true
		}
	}
	return index, found
}

// gauge holds the indexes that a charge uses. After the module's own globals come the fuel and a scratch value.
type gauge struct {
	readInput, fuel    uint64
	imported, declared bool
}

func (g *gauge) withGlobals(section []byte) []byte {
	const mutable = 1
	r := reader{rest: section}
	g.fuel = r.number()
	g.declared = !r.bad
	global := []byte{typeI32, mutable, opI32Const, 0, opEnd}
	return slices.Concat(binary.AppendUvarint(nil, g.fuel+2), r.rest, global, global)
}

// withCharges returns nil if it cannot meter the code, or that would swell it.
func (g *gauge) withCharges(section []byte) []byte {
	if !g.imported || !g.declared {
		return nil
	}
	limit := 2*len(section) + 1<<16
	r := reader{rest: section}
	count := r.number()
	out := binary.AppendUvarint(make([]byte, 0, len(section)+len(section)/4), count)
	for ; count > 0 && !r.bad; count-- {
		function := g.charged(r.take(r.number()), limit-len(out))
		if function == nil {
			return nil
		}
		out = append(binary.AppendUvarint(out, uint64(len(function))), function...)
	}
	if r.bad || len(r.rest) > 0 {
		return nil
	}
	return out
}

// charged makes a function pay for all its code on entry and at each turn of a loop.
func (g *gauge) charged(function []byte, limit int) []byte {
	r := reader{rest: function}
	r.skipLocals()
	out := slices.Clone(function[:len(function)-len(r.rest)])
	whole := g.charge(i32(len(function)>>unitShift + 1))
	if !beginsWithLoop(r.rest) {
		out = append(out, whole...)
	}
	for len(r.rest) > 0 && !r.bad && len(out) <= limit {
		code := r.rest
		kind := r.instruction(g.fuel)
		if kind == bulk {
			length := indexed(opGlobalGet, g.fuel+1)
			units := slices.Concat(length, i32(unitShift), []byte{opI32ShiftRight})
			out = append(out, slices.Concat(indexed(opGlobalSet, g.fuel+1), g.charge(units), length)...)
		}
		out = append(out, code[:len(code)-len(r.rest)]...)
		if kind == loop {
			out = append(out, whole...)
		}
	}
	if r.bad || len(out) > limit {
		return nil
	}
	return out
}

// charge is the code for: if fuel -= units; fuel < 0 { read_input(0, 0); fuel = tank }.
func (g *gauge) charge(units []byte) []byte {
	get, set := indexed(opGlobalGet, g.fuel), indexed(opGlobalSet, g.fuel)
	return slices.Concat(
		get, units, []byte{opI32Sub}, set,
		get, i32(0), []byte{opI32Less, opIf, noResult},
		i32(0), i32(0), indexed(opCall, g.readInput), i32(tank), set,
		[]byte{opEnd},
	)
}

func indexed(op byte, index uint64) []byte { return binary.AppendUvarint([]byte{op}, index) }

// i32 is the instruction for a constant of 0 or more, whose signed LEB128 must end with a clear sign bit.
func i32(n int) []byte {
	const sign = 0x40
	code := indexed(opI32Const, uint64(n)) //nolint:gosec // not negative
	if last := len(code) - 1; code[last]&sign != 0 {
		code[last] |= more
		code = append(code, 0)
	}
	return code
}
