package filewatch_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/csiward/csiward/broker/internal/config/filewatch"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAChangeIsReportedOnceItHoldsStill(t *testing.T) {
	for name, change := range map[string]func(dir string) error{
		"rewritten": func(dir string) error { return os.WriteFile(dir+"/config", []byte("longer"), 0o600) },
		"removed":   func(dir string) error { return os.Remove(dir + "/a/config") },
		"a ConfigMap swap to the same size": func(dir string) error {
			must(t, os.Symlink("b", dir+"/..next"))
			return os.Rename(dir+"/..next", dir+"/..data")
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for _, version := range []string{"a", "b"} {
				must(t, os.Mkdir(filepath.Join(dir, version), 0o700))
				must(t, os.WriteFile(filepath.Join(dir, version, "config"), []byte(version), 0o600))
			}
			must(t, os.Symlink("a", dir+"/..data"))
			must(t, os.Symlink("..data/config", dir+"/config"))
			var files filewatch.Files
			files.Add(dir + "/config")
			for range 3 {
				if files.Changed() {
					t.Fatal("changed before any change")
				}
			}
			must(t, change(dir))
			if files.Changed() {
				t.Error("reported at first sight")
			}
			if !files.Changed() {
				t.Error("not reported once it held still")
			}
		})
	}
}

func TestAFileIsUnfinishedWhileItsWriterHasItOpen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	var files filewatch.Files
	files.Add(path)
	writer, err := os.Create(path)
	must(t, err)
	files.Changed()
	if got := files.Unfinished(); got != path {
		t.Errorf("with a writer: %q", got)
	}
	must(t, writer.Close())
	if got := files.Unfinished(); got != "" {
		t.Errorf("without one: %q", got)
	}
}
