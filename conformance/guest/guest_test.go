//go:build guest

package guest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

var suite harnesstest.Suite

func TestMain(m *testing.M) {
	if os.Getenv("CSIWARD_GUEST") == "" {
		fmt.Fprintln(os.Stderr, "These tests change the whole machine. Run them in a guest, with make test-kernels.")
		os.Exit(1)
	}
	os.Exit(suite.Main(m))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sh runs a bash script with the arguments as $1 and on. It returns the output, and any failure ends the test.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	// A server that the script leaves running would keep a pipe open.
	file, err := os.CreateTemp("/run", "sh-") //nolint:usetesting // cleanups call this too
	must(t, err)
	defer file.Close()
	cmd := exec.Command("bash", append([]string{"-ec", script, "sh"}, args...)...) //nolint:noctx // the same
	cmd.Stdout, cmd.Stderr = file, file
	failure := cmd.Run()
	output, err := os.ReadFile(file.Name())
	if must(t, err); failure != nil {
		t.Fatalf("%s %q: %v\n%s", script, args, failure, output)
	}
	return strings.TrimSpace(string(output))
}
