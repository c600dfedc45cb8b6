package broker_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

var buildPlugin func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "cw-plugin")
	if err != nil {
		panic(err)
	}
	buildPlugin = sync.OnceValues(func() (string, error) {
		path := filepath.Join(dir, "plugin")
		if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "./testdata/plugin").CombinedOutput(); err != nil { //nolint:noctx // once, for all tests
			return "", fmt.Errorf("%w: %s", err, out)
		}
		return path, nil
	})
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		_ = os.RemoveAll(dir)
		os.Exit(code)
	}))
}

func plugin(t *testing.T) string {
	t.Helper()
	path, err := buildPlugin()
	must(t, err)
	return path
}
