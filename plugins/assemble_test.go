package plugins_test

import (
	"encoding/binary"
	"path/filepath"
	"slices"
	"testing"
)

// tiny is a Wasm module written from the ABI alone, for what no SDK would do.
// Its memory begins with data.
type tiny struct {
	marker, decideName, logImport string
	data                          string
	tableSize                     uint64
	decide                        []byte
}

// The functions of a tiny module, by index.
const (
	fnReadInput = iota
	fnWriteOutput
	fnLog
	fnMarker
	fnConfigure
	fnDecide
)

const (
	opUnreachable = 0x00
	opIf          = 0x04
	opEnd         = 0x0b
	opCall        = 0x10
	opLocalGet    = 0x20
	opConst       = 0x41
	opSub         = 0x6b
	typeI32       = 0x7f
	typeFunction  = 0x70
	typeNone      = 0x40
)

// validTiny decides {reason: "ok"}.
func validTiny() tiny {
	return tiny{marker: "csiward_abi_v1", decideName: "decide", logImport: "log", data: "\x0a\x02ok", decide: callWith(fnWriteOutput, 0, 4)}
}

// callWith takes numbers from -64 to 63.
func callWith(function byte, pointer, size int8) []byte {
	return []byte{opConst, byte(pointer) & 0x7f, opConst, byte(size) & 0x7f, opCall, function}
}

func (m tiny) bytes() []byte {
	sized := func(parts ...[]byte) []byte {
		all := slices.Concat(parts...)
		return append(binary.AppendUvarint(nil, uint64(len(all))), all...)
	}
	section := func(id byte, entries ...[]byte) []byte {
		return append([]byte{id}, sized([]byte{byte(len(entries))}, slices.Concat(entries...))...)
	}
	named := func(name string, rest ...byte) []byte { return append(sized([]byte(name)), rest...) }
	imported := func(name string) []byte { return named("csiward", named(name, 0, 0)...) }
	body := func(code []byte) []byte { return sized([]byte{0}, code, []byte{opEnd}) }
	const types, imports, functions, tables, memories, exports, code, data = 1, 2, 3, 4, 5, 7, 10, 11
	return slices.Concat(
		[]byte("\x00asm\x01\x00\x00\x00"),
		section(types, []byte{0x60, 2, typeI32, typeI32, 0}, []byte{0x60, 0, 0}, []byte{0x60, 1, typeI32, 0}),
		section(imports, imported("read_input"), imported("write_output"), imported(m.logImport)),
		section(functions, []byte{1}, []byte{2}, []byte{2}),
		section(tables, binary.AppendUvarint([]byte{typeFunction, 0}, m.tableSize)),
		section(memories, []byte{0, 1}),
		section(exports, named("memory", 2, 0), named(m.marker, 0, fnMarker), named("configure", 0, fnConfigure), named(m.decideName, 0, fnDecide)),
		section(code, body(nil), body(callWith(fnWriteOutput, 0, 0)), body(m.decide)),
		section(data, append([]byte{0, opConst, 0, opEnd}, named(m.data)...)),
	)
}

func (m tiny) file(tb testing.TB) string {
	tb.Helper()
	return write(tb, filepath.Join(tb.TempDir(), "tiny.wasm"), m.bytes(), 0o600)
}
