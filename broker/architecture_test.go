package broker_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheArchitecturePageNamesEveryInternalPackage(t *testing.T) {
	page, err := os.ReadFile("../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	missing := map[string]bool{}
	for _, root := range []string{"broker/internal", "internal", "plugins/internal", "policies/internal", "deploy/internal"} {
		err := fs.WalkDir(os.DirFS(".."), root, func(path string, _ fs.DirEntry, err error) error {
			name := strings.TrimPrefix(filepath.Dir(path), "broker/internal/")
			if filepath.Ext(path) == ".go" && !strings.Contains(path, "/testdata/") && !strings.Contains(string(page), "`"+name+"`") {
				missing[name] = true
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for name := range missing {
		t.Errorf("docs/architecture.md does not name %s", name)
	}
}
