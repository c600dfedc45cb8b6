package broker_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	folderRow = regexp.MustCompile("(?m)^\\| `(\\w+)` \\|.*\\|(.*)\\|$")
	inTicks   = regexp.MustCompile("`(\\w+)`")
)

// importsUnder returns, for each folder in root that has Go source, the other such folders that it imports.
func importsUnder(t *testing.T, root string) map[string][]string {
	imports := map[string][]string{}
	must(t, fs.WalkDir(os.DirFS(filepath.Join("..", root)), ".", func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.Name() == "testdata" || path != "." && e.IsDir() && e.Name()[0] == '.' {
			return fs.SkipDir
		}
		folder, _, nested := strings.Cut(path, "/")
		if !nested || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join("..", root, path), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		all := imports[folder]
		for _, spec := range file.Imports {
			rest, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "github.com/csiward/csiward/"+root)
			if other, _, _ := strings.Cut(rest, "/"); ours && other != folder {
				all = append(all, other)
			}
		}
		imports[folder] = slices.Compact(slices.Sorted(slices.Values(all)))
		return nil
	}))
	return imports
}

func TestFoldersImportWhatTheArchitecturePageSays(t *testing.T) {
	page, err := os.ReadFile("../docs/architecture.md")
	must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## Folders\n")
	section, _, _ = strings.Cut(section, "\n## ")
	top, inner, _ := strings.Cut(section, "In `broker/internal`")
	for root, table := range map[string]string{"": top, "broker/internal/": inner} {
		unlisted := importsUnder(t, root)
		var above []string
		for _, row := range folderRow.FindAllStringSubmatch(table, -1) {
			folder := row[1]
			var listed []string
			for _, name := range inTicks.FindAllStringSubmatch(row[2], -1) {
				if listed = append(listed, name[1]); slices.Contains(above, name[1]) {
					t.Errorf("%s%s imports %s, which stands above it in the table", root, folder, name[1])
				}
			}
			slices.Sort(listed)
			if imports, exists := unlisted[folder]; !exists || !slices.Equal(imports, listed) {
				t.Errorf("%s%s (exists: %v) imports %v, and docs/architecture.md says %v", root, folder, exists, imports, listed)
			}
			delete(unlisted, folder)
			above = append(above, folder)
		}
		if len(unlisted) > 0 || len(above) == 0 {
			t.Errorf("docs/architecture.md has no row for %v in %q", slices.Sorted(maps.Keys(unlisted)), root)
		}
	}
}
