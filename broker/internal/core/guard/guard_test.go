package guard

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

// source returns the Go files that match, without tests.
func source(t *testing.T, pattern string) string {
	t.Helper()
	files, _ := filepath.Glob(pattern)
	var all strings.Builder
	for _, name := range files {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(name, "_test.go") {
			all.Write(text)
		}
	}
	return all.String()
}

func TestEveryFieldOfADecisionNamesItsGuard(t *testing.T) {
	table := map[string]string{}
	for _, row := range regexp.MustCompile(`(?m)^//\t(\w+) +(.+)$`).FindAllStringSubmatch(source(t, "guard.go"), -1) {
		table[row[1]] = row[2]
	}
	core := source(t, "../*/*.go")
	for field := range reflect.TypeFor[policy.Decision]().Fields() {
		guards, listed := table[field.Name]
		delete(table, field.Name)
		switch {
		case !field.IsExported(), strings.HasPrefix(guards, "harmless: "):
		case !listed:
			t.Errorf("Decision.%s is not in the package comment's table; name its guard, or say why it is harmless", field.Name)
		default:
			for name := range strings.SplitSeq(guards, ", ") {
				if !strings.Contains(core, "guard."+name+"(") {
					t.Errorf("the core never calls %s, the guard of Decision.%s", name, field.Name)
				}
			}
		}
	}
	for name := range table {
		t.Errorf("the table lists %s, which is no field of Decision", name)
	}
}
