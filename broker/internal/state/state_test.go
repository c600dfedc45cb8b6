package state_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/csiward/csiward/broker/internal/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func configWith(t *testing.T, module string) state.LastGood {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m.wasm")
	must(t, os.WriteFile(path, []byte(module), 0o600))
	return state.LastGood{File: "/c.yaml", Text: []byte("\xff\xfe" + module), Wasm: map[string]string{path: digest(module)}}
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func TestLastGoodKeepsOnlyItsOwnModules(t *testing.T) {
	dir, second := state.At(t.TempDir()), configWith(t, "second")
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
	dir, first, second := state.At(t.TempDir()), configWith(t, "first"), configWith(t, "second")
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
		dir := state.At(t.TempDir())
		must(t, os.WriteFile(dir.Path("f"), []byte(content), 0o600))
		if _, err := state.Load[[]string](dir, "f"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}

func TestLockWaitsForItsHolderAndSweepsUp(t *testing.T) {
	dir := state.At(filepath.Join(t.TempDir(), "new"))
	first, err := dir.Lock(t.Context(), func() { t.Error("waited for nobody") })
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := dir.Lock(ctx, cancel); !errors.Is(err, context.Canceled) {
		t.Fatalf("a second lock gave %v", err)
	}
	must(t, os.WriteFile(dir.Path(".part-1"), nil, 0o600))
	must(t, os.Chtimes(dir.Path(".part-1"), time.Time{}, time.Now().Add(-time.Hour)))
	second, err := dir.Lock(t.Context(), func() { must(t, first.Close()) })
	must(t, err)
	must(t, second.Close())
	if _, err := os.Stat(dir.Path(".part-1")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a killed writer's file: %v", err)
	}
}

func TestBooksStayWithTheirDrivers(t *testing.T) {
	dir := state.At(t.TempDir())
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
		if got, err := dir.Books().Key("ebs", step.listen, step.configured); err != nil || got != step.want {
			t.Errorf("%s: got %q, %v, want %q", step.what, got, err, step.want)
		}
	}
}
