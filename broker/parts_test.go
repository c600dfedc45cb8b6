package broker_test

import (
	"os"
	"testing"

	"github.com/csiward/csiward/plugins"
)

func TestTheLastGoodConfigKeepsAModulesParts(t *testing.T) {
	t.Parallel()
	r := newRig(t, wasm)
	list, parts := plugins.SplitWasm([]byte(wasmSaying(t, "saved")), 100)
	r.write("m.wasm", string(list))
	for _, part := range parts {
		r.write(part.Name, string(part.Data))
	}
	s, c := r.serve()
	eventually(t, "the module decides", func() bool { return c.hears("saved") })
	must(t, s.stop())
	r.write("config.yaml", typo)
	for _, part := range parts {
		must(t, os.RemoveAll(r.path(part.Name)))
	}
	if _, c = r.serve(); !c.hears("saved") {
		t.Errorf("the module says %q", c.create())
	}
}
