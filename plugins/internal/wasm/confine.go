package wasm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
)

const (
	maxTableEntries = 1 << 20

	tableSection = 4
	codeSection  = 10
)

var errTables = errors.New("the module's tables are over the limit of 1048576 entries; link it with fewer")

// confined is a module that is ready to be compiled.
type confined struct {
	binary []byte
	// metered is set if it looks for a timeout itself, so that wazero need not.
	metered bool
}

func prepare(module []byte) (_ confined, err error) {
	metered := meter(module)
	c := confined{metered: metered != nil}
	if c.metered {
		module = metered
	}
	c.binary, err = confine(module, !c.metered)
	return c, err
}

// confine rewrites a module to close two gaps in wazero's limits. What cannot
// be parsed is left as it is, for wazero to refuse.
func confine(module []byte, addLoops bool) ([]byte, error) {
	const header = uint64(len(wasmMagic) + 4)
	r := reader{rest: module}
	out := append(make([]byte, 0, len(module)), r.take(header)...)
	for len(r.rest) > 0 && !r.bad {
		id, section := r.take(1), r.take(r.number())
		switch {
		case r.bad:
			return module, nil
		case id[0] == codeSection && addLoops:
			section = withLoops(section)
		case id[0] == tableSection:
			var entries uint64
			if section, entries = withFixedTables(section); entries > maxTableEntries {
				return nil, errTables
			}
		}
		out = appendSection(out, id[0], section)
	}
	return out, nil
}

// withFixedTables stops tables from growing: they lie in the broker's heap,
// outside the memory limit.
func withFixedTables(section []byte) (_ []byte, entries uint64) {
	const hasMax = 1
	r := reader{rest: section}
	count := r.number()
	out := binary.AppendUvarint(nil, count)
	for ; count > 0 && !r.bad && entries <= maxTableEntries; count-- {
		kind, flags, size := r.take(1), r.number(), r.number()
		if flags == hasMax {
			r.number()
		}
		entries += min(size, maxTableEntries) + 1
		out = binary.AppendUvarint(binary.AppendUvarint(append(append(out, kind...), hasMax), size), size)
	}
	if r.bad || len(r.rest) > 0 {
		return section, entries
	}
	return out, entries
}

// withLoops makes each function that may call another enter a loop first.
// wazero looks for a timeout, and lets the Go scheduler in, only at the head of
// a loop. A recursion that branches and has no loop would otherwise run for
// ever, and stop the whole broker at its next garbage collection.
func withLoops(section []byte) []byte {
	r := reader{rest: section}
	count := r.number()
	out := binary.AppendUvarint(make([]byte, 0, len(section)), count)
	for ; count > 0 && !r.bad; count-- {
		function := r.take(r.number())
		body := reader{rest: function}
		body.skipLocals()
		if !body.bad && mayCall(body.rest) && !beginsWithLoop(body.rest) {
			function = slices.Concat(function[:len(function)-len(body.rest)], []byte{opLoop, noResult, opEnd}, body.rest)
		}
		out = append(binary.AppendUvarint(out, uint64(len(function))), function...)
	}
	if r.bad || len(r.rest) > 0 {
		return section
	}
	return out
}

// mayCall errs towards yes: the byte may be an operand.
func mayCall(code []byte) bool {
	return bytes.IndexByte(code, opCall) >= 0 || bytes.IndexByte(code, opCallIndirect) >= 0
}

// beginsWithLoop knows the prologue of Go's functions, which need no second check.
func beginsWithLoop(code []byte) bool {
	for ; len(code) >= 2 && code[1] < more; code = code[2:] {
		if op := code[0]; op != opGlobalGet && op != opLocalSet && (op != opBlock || code[1] != noResult) {
			return op == opLoop
		}
	}
	return false
}

// reader yields zero values once it has run out of bytes.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) take(n uint64) []byte {
	if r.bad = r.bad || n > uint64(len(r.rest)); r.bad {
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

// number reads an unsigned LEB128.
func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if r.bad = r.bad || size <= 0; r.bad {
		return 0
	}
	r.rest = r.rest[size:]
	return n
}
