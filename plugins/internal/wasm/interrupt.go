package wasm

import (
	"bytes"
	"encoding/binary"
	"slices"
)

const (
	codeSection = 10

	opBlock        = 0x02
	opLoop         = 0x03
	opEnd          = 0x0b
	opCall         = 0x10
	opCallIndirect = 0x11
	opLocalSet     = 0x21
	opGlobalGet    = 0x23
	noResult       = 0x40
)

// interruptible makes each function that may call another enter a loop first.
// wazero looks for a timeout, and lets the Go scheduler in, only at the head of
// a loop. A recursion that branches and has no loop would otherwise run for
// ever, and stop the whole broker at its next garbage collection.
//
// A module that cannot be parsed is returned as it is, for wazero to refuse.
func interruptible(module []byte) []byte {
	const header = len(wasmMagic) + 4
	r := reader{rest: module}
	r.take(uint64(header))
	for len(r.rest) > 0 && !r.bad {
		before := module[:len(module)-len(r.rest)]
		id, section := r.take(1), r.take(r.number())
		if r.bad || id[0] != codeSection {
			continue
		}
		if code, ok := withLoops(section); ok {
			return slices.Concat(before, id, binary.AppendUvarint(nil, uint64(len(code))), code, r.rest)
		}
	}
	return module
}

func withLoops(section []byte) ([]byte, bool) {
	r := reader{rest: section}
	count := r.number()
	out := binary.AppendUvarint(make([]byte, 0, len(section)), count)
	for ; count > 0 && !r.bad; count-- {
		function := r.take(r.number())
		body := reader{rest: function}
		for groups := body.number(); groups > 0 && !body.bad; groups-- {
			body.number() // how many locals
			body.take(1)  // their type
		}
		if !body.bad && mayCall(body.rest) && !beginsWithLoop(body.rest) {
			function = slices.Concat(function[:len(function)-len(body.rest)], []byte{opLoop, noResult, opEnd}, body.rest)
		}
		out = append(binary.AppendUvarint(out, uint64(len(function))), function...)
	}
	return out, !r.bad && len(r.rest) == 0
}

// mayCall errs towards yes: the byte may be an operand.
func mayCall(code []byte) bool {
	return bytes.IndexByte(code, opCall) >= 0 || bytes.IndexByte(code, opCallIndirect) >= 0
}

// beginsWithLoop knows the prologue of Go's functions, which need no second check.
func beginsWithLoop(code []byte) bool {
	const oneByte = 0x80
	for ; len(code) >= 2 && code[1] < oneByte; code = code[2:] {
		if op := code[0]; op != opGlobalGet && op != opLocalSet && op != opBlock {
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
