//go:build rust

package main

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestAuthoringInRust(t *testing.T) {
	d := install(t).in(".", "CARGO_TARGET_DIR="+cmp.Or(os.Getenv("CARGO_TARGET_DIR"), t.TempDir()))

	t.Run("a new policy passes the Go one's cases", func(t *testing.T) {
		d := d.in(t.TempDir())
		_, next, _ := strings.Cut(d.policy(t, "new", "in-rust", "--lang", "rust"), "Next:\n")
		wantText(t, d.must(t, "sh", "-ec", next), "(wasm): 5 passed, 0 failed")
		d.policy(t, "new", "in-go")
		d.policy(t, "test", "in-rust/policy.wasm", "in-go/cases.yaml")
	})

	t.Run("notes pass the Go policy's cases", func(t *testing.T) {
		d.newPolicyPasses(t, "rust", "src/lib.rs", readText(t, "testdata/strikes.rs"), strikesCases)
	})

	t.Run("the example does all that the Go one does", func(t *testing.T) {
		const dir, cases = examples + "mount-flags", examples + "mount-flags/cases.yaml"
		readText(t, filepath.Join(dir, "rust/src/lib.rs")) // so that a change drops a cached result
		d.in(dir+"/rust").must(t, "cargo", "fmt", "--check")
		aboutTheFile := regexp.MustCompile(`(?m)^(Size:|SHA-256:|/.*passed).*`)
		behaviour := func(source string) string {
			module := d.passes(t, source, cases)
			return aboutTheFile.ReplaceAllString(d.policy(t, "inspect", module)+d.policy(t, "test", module, cases, "-v"), "")
		}
		if inGo, inRust := behaviour(dir), behaviour(dir+"/rust"); inGo != inRust {
			t.Errorf("Go:\n%s\nRust:\n%s", inGo, inRust)
		}
	})
}
