package wasm

import (
	"bytes"
	"testing"
)

// A module that is confined already needs nothing more.
func FuzzConfineIsIdempotent(f *testing.F) {
	const module = "\x00asm\x01\x00\x00\x00" + "\x04\x04\x01\x70\x00\x02" + "\x0a\x08\x01\x06\x01\x02\x7f\x10\x00\x0b"
	for size := range len(module) + 1 {
		f.Add([]byte(module[:size]))
	}
	f.Fuzz(func(t *testing.T, module []byte) {
		meter(module) // must not panic
		once, err := confine(module, true)
		if err != nil {
			return
		}
		if twice, err := confine(once, true); err != nil || !bytes.Equal(once, twice) {
			t.Errorf("%x became %x, then %x (%v)", module, once, twice, err)
		}
	})
}
