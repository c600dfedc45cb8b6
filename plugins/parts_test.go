package plugins_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/csiward/csiward/plugins"
)

func TestAModuleInPartsLoadsOnlyWhole(t *testing.T) {
	dir := t.TempDir()
	list, parts := plugins.SplitWasm(zipped(t, read(t, validTiny().file(t))), 40)
	path := write(t, filepath.Join(dir, "m.wasm.gz"), list, 0o600)
	for _, part := range parts {
		write(t, filepath.Join(dir, part.Name), part.Data, 0o600)
	}
	m := open(t, plugins.OpenWasm, path, plugins.Options{SHA256: fmt.Sprintf("%x", sha256.Sum256(list))})
	if got := plugins.WasmParts(path); ask(t, m, "", "") != "ok" || len(got) != len(parts) || len(parts) < 2 {
		t.Errorf("%d parts are listed as %q", len(parts), got)
	}
	refused := func(o plugins.Options, words ...string) {
		t.Helper()
		_, err := plugins.OpenWasm(t.Context(), path, o)
		wantError(t, err, words...)
	}
	refused(plugins.Options{Wasm: string(list)}, "not a Wasm module") // what a registry gives names no file
	second := write(t, filepath.Join(dir, parts[1].Name), parts[0].Data, 0o600)
	refused(plugins.Options{}, parts[1].Name, "damaged")
	must(t, os.Remove(second))
	refused(plugins.Options{}, parts[1].Name, "not beside it", "apply all the ConfigMaps")
	write(t, path, append(list, "../other\n"...), 0o600)
	refused(plugins.Options{}, "list of parts is damaged")
}
