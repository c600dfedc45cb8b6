package wasm

import (
	"bytes"
	"errors"
	"testing"
)

func FuzzLimitTablesIsIdempotent(f *testing.F) {
	const module = "\x00asm\x01\x00\x00\x00" + "\x04\x04\x01\x70\x00\x02" + "\x0a\x08\x01\x06\x01\x02\x7f\x10\x00\x0b"
	for size := range len(module) + 1 {
		f.Add([]byte(module[:size]))
	}
	f.Fuzz(func(t *testing.T, module []byte) {
		once, err := limitTables(module)
		if err != nil {
			return
		}
		if twice, err := limitTables(once); err != nil || !bytes.Equal(once, twice) {
			t.Errorf("%x became %x, then %x (%v)", module, once, twice, err)
		}
	})
}

// wazero accepts a table with an initial value, which is newer than WebAssembly 2.0.
func TestATableThatCannotBeLimitedIsRefused(t *testing.T) {
	const module = "\x00asm\x01\x00\x00\x00" + "\x04\x09\x01\x40\x00\x70\x00\x02\xd0\x70\x0b"
	if _, err := limitTables([]byte(module)); !errors.Is(err, errTableFormat) {
		t.Errorf("got %v", err)
	}
}
