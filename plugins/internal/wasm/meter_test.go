package wasm

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
)

// guest has 8 MiB of memory and one global, imports function 0 from csiward and random_get as 1, and exports code as f.
func guest(imported string, code ...byte) []byte {
	const types, functions, memories = 1, 3, 5
	sized := func(text string) []byte { return append([]byte{byte(len(text))}, text...) }
	out := []byte(wasmMagic + "\x01\x00\x00\x00")
	out = appendSection(out, types, []byte{3, 0x60, 2, typeI32, typeI32, 0, 0x60, 0, 0, 0x60, 2, typeI32, typeI32, 1, typeI32})
	out = appendSection(out, importSection, slices.Concat(
		[]byte{2}, sized("csiward"), sized(imported), []byte{0, 0}, sized("wasi_snapshot_preview1"), sized("random_get"), []byte{0, 2}))
	out = appendSection(out, functions, []byte{1, 1})
	out = appendSection(out, memories, []byte{1, 0, 0x80, 1})
	out = appendSection(out, globalSection, []byte{1, typeI32, 1, opI32Const, 0, opEnd})
	out = appendSection(out, exportSection, []byte{1, 1, 'f', 0, 2})
	return appendSection(out, codeSection, appendSection(nil, 1, slices.Concat([]byte{0}, code, []byte{opEnd})))
}

func repeated(times int, body ...byte) []byte {
	return slices.Concat(i32(times), []byte{opGlobalSet, 0, opLoop, noResult}, body,
		[]byte{opGlobalGet, 0, opI32Const, 1, opI32Sub, opGlobalSet, 0, opGlobalGet, 0, opBranchIf, 0, opEnd})
}

// pauses runs a guest under ctx, and counts its calls of read_input.
func pauses(ctx context.Context, t *testing.T, code []byte) (count int, err error) {
	t.Helper()
	runtime := wazero.NewRuntime(t.Context())
	defer runtime.Close(t.Context())
	_, hostErr := runtime.NewHostModuleBuilder("csiward").NewFunctionBuilder().
		WithFunc(func(_, _ uint32) { count++ }).Export("read_input").Instantiate(t.Context())
	_, wasiErr := wasi_snapshot_preview1.Instantiate(withStops(t.Context()), runtime)
	module, err := runtime.Instantiate(t.Context(), meter(guest("read_input", code...)))
	if err := errors.Join(hostErr, wasiErr, err); err != nil {
		t.Fatal(err)
	}
	_, err = module.ExportedFunction("f").Call(ctx)
	return count, err
}

func TestAGuestPausesInProportionToItsWork(t *testing.T) {
	const tankBytes = tank << unitShift
	bulkOf := func(op ...byte) []byte { return slices.Concat(i32(0), i32(0), i32(tankBytes+1<<unitShift), op) }
	for name, c := range map[string]struct {
		code []byte
		want int // with the one at the start, when the tank is empty
	}{
		"nothing":      {nil, 1},
		"a short loop": {repeated(10*tank + 10), 11},
		"a long loop":  {repeated(11*tank/100-1, slices.Repeat([]byte{opNop}, 99<<unitShift)...), 11},
		"fills":        {repeated(10, bulkOf(opPrefix, opMemoryFill, 0)...), 11},
		"copies":       {repeated(10, bulkOf(opPrefix, opMemoryCopy, 0, 0)...), 11},
	} {
		if got, err := pauses(t.Context(), t, c.code); got != c.want || err != nil {
			t.Errorf("%s: got %d pauses (%v), want %d", name, got, err, c.want)
		}
	}
}

// The host's work for a guest costs no fuel.
func TestWASIDoesNothingForACallThatHasEnded(t *testing.T) {
	ended, end := context.WithCancel(t.Context())
	end()
	if _, err := pauses(ended, t, slices.Concat(i32(0), i32(1), []byte{opCall, 1, opDrop})); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWhatCannotBeMeteredIsLeftToWazero(t *testing.T) {
	for name, module := range map[string][]byte{
		"no read_input":         guest("log"),
		"a write to the fuel":   guest("read_input", opI32Const, 1, opGlobalSet, 1),
		"a vector instruction":  guest("read_input", 0xfd, 0x0f),
		"a table instruction":   guest("read_input", opPrefix, 17, 0),
		"a type of two bytes":   guest("read_input", opBlock, 0x63, opLoop, opEnd),
		"a cut instruction":     guest("read_input", opF64Const),
		"little else but loops": guest("read_input", slices.Repeat([]byte{opLoop, noResult, opEnd}, 1<<14)...),
	} {
		if c, err := prepare(module); c.metered || err != nil {
			t.Errorf("%s: metered is %t (%v)", name, c.metered, err)
		}
	}
}
