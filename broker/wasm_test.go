package broker_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

// wasmSaying assembles a Wasm policy that rejects CreateVolume with the given
// words. It compiles in a millisecond, where one built by Go takes seconds.
func wasmSaying(t *testing.T, words string) string {
	t.Helper()
	manifest, err := (&policy.Manifest{Name: "sayer", Hooks: []*policy.Hook{{Methods: []string{policy.CreateVolume}, Before: true}}}).MarshalVT()
	must(t, err)
	decision, err := policy.Reject(policy.Code_ABORTED, words).MarshalVT()
	must(t, err)

	sized := func(parts ...[]byte) []byte {
		body := slices.Concat(parts...)
		return append(binary.AppendUvarint(nil, uint64(len(body))), body...)
	}
	section := func(id byte, items ...[]byte) []byte {
		return append([]byte{id}, sized([]byte{byte(len(items))}, slices.Concat(items...))...)
	}
	named := func(name string, rest ...byte) []byte { return append(sized([]byte(name)), rest...) }
	const i32, function, constant, call, end = 0x7f, 0x60, 0x41, 0x10, 0x0b
	push := func(n int) []byte { return []byte{constant, byte(n&0x7f) | 0x80, byte(n >> 7)} }
	writes := func(at, size int) []byte { return sized([]byte{0}, push(at), push(size), []byte{call, 0, end}) }
	return string(slices.Concat(
		[]byte("\x00asm\x01\x00\x00\x00"),
		section(1, []byte{function, 2, i32, i32, 0}, []byte{function, 1, i32, 0}, []byte{function, 0, 0}), // types
		section(2, append(named("csiward"), named("write_output", 0, 0)...)),                              // imports
		section(3, []byte{1}, []byte{1}, []byte{2}),                                                       // functions
		section(5, []byte{0, 1}), // one page of memory
		section(7, named("configure", 0, 1), named("decide", 0, 2), named("csiward_abi_v1", 0, 3), named("memory", 2, 0)),
		section(10, writes(0, len(manifest)), writes(len(manifest), len(decision)), sized([]byte{0, end})), // code
		section(11, append([]byte{0, constant, 0, end}, sized(manifest, decision)...)),                     // data
	))
}
