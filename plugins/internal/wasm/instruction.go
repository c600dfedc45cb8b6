package wasm

const (
	opNop           = 0x01
	opBlock         = 0x02
	opLoop          = 0x03
	opIf            = 0x04
	opElse          = 0x05
	opEnd           = 0x0b
	opBranch        = 0x0c
	opBranchIf      = 0x0d
	opBranchTable   = 0x0e
	opReturn        = 0x0f
	opCall          = 0x10
	opCallIndirect  = 0x11
	opDrop          = 0x1a
	opSelect        = 0x1b
	opLocalGet      = 0x20
	opLocalSet      = 0x21
	opLocalTee      = 0x22
	opGlobalGet     = 0x23
	opGlobalSet     = 0x24
	opFirstAccess   = 0x28
	opLastAccess    = 0x3e
	opMemorySize    = 0x3f
	opMemoryGrow    = 0x40
	opI32Const      = 0x41
	opI64Const      = 0x42
	opF32Const      = 0x43
	opF64Const      = 0x44
	opFirstNumeric  = 0x45
	opI32Less       = 0x48
	opI32Sub        = 0x6b
	opI32ShiftRight = 0x76
	opLastNumeric   = 0xc4
	opPrefix        = 0xfc

	// After opPrefix.
	opLastTruncation = 7
	opMemoryCopy     = 10
	opMemoryFill     = 11

	// more is set in all bytes of a LEB128 but the last.
	more = 0x80

	noResult = 0x40
	typeI32  = 0x7f
)

// cost says how an instruction can take longer than its size suggests.
type cost int

const (
	plain cost = iota
	loop
	// bulk works on as many bytes as its last operand says.
	bulk
)

// instruction passes one of the instructions that Go and Rust emit by default. Any
// other makes the reader bad, and so does a global beyond the module's own.
func (r *reader) instruction(globals uint64) cost {
	switch op := r.byte(); op {
	case 0, opNop, opElse, opEnd, opReturn, opDrop, opSelect:
	case opLoop:
		r.skipBlockType()
		return loop
	case opBlock, opIf:
		r.skipBlockType()
	case opI32Const, opI64Const:
		r.skipSigned()
	case opBranch, opBranchIf, opCall, opLocalGet, opLocalSet, opLocalTee, opMemorySize, opMemoryGrow:
		r.number()
	case opBranchTable:
		for labels := r.number(); labels > 0 && !r.bad; labels-- {
			r.number()
		}
		r.number()
	case opCallIndirect:
		r.number()
		r.number()
	case opGlobalGet, opGlobalSet:
		r.require(r.number() < globals)
	case opF32Const:
		r.take(4)
	case opF64Const:
		r.take(8)
	case opPrefix:
		return r.prefixed()
	default:
		if opFirstAccess <= op && op <= opLastAccess {
			r.number()
			r.number()
		} else {
			r.require(opFirstNumeric <= op && op <= opLastNumeric)
		}
	}
	return plain
}

func (r *reader) prefixed() cost {
	switch op := r.byte(); op {
	case opMemoryCopy:
		to, from := r.byte(), r.byte()
		r.require(to == 0 && from == 0)
		return bulk
	case opMemoryFill:
		r.require(r.byte() == 0)
		return bulk
	default:
		r.require(op <= opLastTruncation)
		return plain
	}
}

// skipLocals passes the declarations with which a function begins.
func (r *reader) skipLocals() {
	for groups := r.number(); groups > 0 && !r.bad; groups-- {
		r.number() // how many locals
		if isReference(r.byte()) {
			r.skipSigned()
		}
	}
}

// skipBlockType takes only those of one byte.
func (r *reader) skipBlockType() {
	kind := r.byte()
	r.require(kind < more && !isReference(kind))
}

// isReference reports whether a heap type follows this first byte of a type.
func isReference(kind byte) bool { return kind == 0x63 || kind == 0x64 }

func (r *reader) skipSigned() {
	for r.byte()&more != 0 { //nolint:revive // reading is the work
	}
}

func (r *reader) byte() byte {
	if taken := r.take(1); !r.bad {
		return taken[0]
	}
	return 0
}

func (r *reader) require(holds bool) { r.bad = r.bad || !holds }
