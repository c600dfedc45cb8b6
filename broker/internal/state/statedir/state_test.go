package statedir_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/csiward/csiward/broker/internal/state/statedir"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func configWith(t *testing.T, module string) statedir.LastGood {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m.wasm")
	must(t, os.WriteFile(path, []byte(module), 0o600))
	return statedir.LastGood{File: "/c.yaml", Text: []byte("\xff\xfe" + module), Wasm: map[string]string{path: digest(module)}}
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func TestLastGoodKeepsOnlyItsOwnModules(t *testing.T) {
	dir, second := statedir.At(t.TempDir()), configWith(t, "second")
	must(t, dir.SaveLastGood(configWith(t, "first")))
	must(t, dir.SaveLastGood(second))
	got, err := dir.LastGood()
	if diff := cmp.Diff(second, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	copies, _ := filepath.Glob(dir.Path("modules", "*"))
	if diff := cmp.Diff([]string{dir.SavedWasm(digest("second"))}, copies); diff != "" {
		t.Error(diff)
	}
}

func TestAModuleThatChangedAfterLoadingLeavesTheOldConfigWhole(t *testing.T) {
	dir, first, second := statedir.At(t.TempDir()), configWith(t, "first"), configWith(t, "second")
	must(t, dir.SaveLastGood(first))
	for path := range second.Wasm {
		must(t, os.WriteFile(path, []byte("untested"), 0o600))
	}
	if dir.SaveLastGood(second) == nil {
		t.Error("saved a module that never ran")
	}
	got, _ := dir.LastGood()
	saved, _ := os.ReadFile(dir.SavedWasm(digest("first")))
	if !cmp.Equal(first, got) || string(saved) != "first" {
		t.Errorf("now saved: %+v with module %q", got, saved)
	}
}

func TestLoadSaysWhatIsWrong(t *testing.T) {
	for content, want := range map[string]string{
		``:                               "damaged",
		`{"version": 1, "content": ["a"`: "damaged",
		`{"version": 1, "content": 7}`:   "damaged",
		`{"version": 2, "content": []}`:  "format version 2",
	} {
		dir := statedir.At(t.TempDir())
		must(t, os.WriteFile(dir.Path("f"), []byte(content), 0o600))
		if _, err := statedir.Load[[]string](dir, "f"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}

func TestLockWaitsForItsHolder(t *testing.T) {
	dir := statedir.At(filepath.Join(t.TempDir(), "new"))
	first, err := dir.Lock(t.Context(), func() { t.Error("waited for nobody") })
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := dir.Lock(ctx, cancel); !errors.Is(err, context.Canceled) {
		t.Fatalf("a second lock gave %v", err)
	}
	second, err := dir.Lock(t.Context(), func() { must(t, first.Close()) })
	must(t, err)
	must(t, second.Close())
}

func TestBooksStayWithTheirDrivers(t *testing.T) {
	dir := statedir.At(t.TempDir())
	for _, step := range []struct {
		what, listen string
		configured   []string
		want         string
	}{
		{"the first takes the name", "/node", []string{"/node"}, "ebs"},
		{"a namesake gets its own", "/ctl", []string{"/node", "/ctl"}, "ebs@/ctl"},
		{"and keeps it when alone", "/ctl", []string{"/ctl"}, "ebs@/ctl"},
		{"a moved socket keeps its book", "/moved", []string{"/moved", "/ctl"}, "ebs"},
	} {
		// Each step is a restart.
		books := dir.Books()
		if got := books.Key("ebs", step.listen, step.configured); got != step.want {
			t.Errorf("%s: got %q, want %q", step.what, got, step.want)
		}
		must(t, books.Save())
	}
}
