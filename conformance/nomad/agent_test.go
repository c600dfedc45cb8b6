//go:build nomad

package nomad

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

// stepLimit turns a hang into a failure that says what was waited for.
const stepLimit = 3 * time.Minute

var suite harnesstest.Suite

func TestMain(m *testing.M) {
	if os.Getenv("NOMAD_TEST_DIR") == "" {
		fmt.Fprintln(os.Stderr, "these tests need namespaces of their own: run make test-nomad")
		os.Exit(1)
	}
	os.Exit(suite.Main(m))
}

func program(name string) string { return filepath.Join(os.Getenv("NOMAD_TEST_DIR"), name) }

// agent is a Nomad server and client in one process. Its methods end the test when a step fails.
type agent struct {
	*harness.Rig
	t       *testing.T
	process *harness.Process
	port    int
}

// newAgent starts an agent that uses port and the two after it. The network is the tests' own, so they are free.
func newAgent(t *testing.T, port int) *agent {
	t.Helper()
	a := &agent{Rig: suite.DriverRig(t), t: t, port: port}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(a.taskLogs("*"))
		}
	})
	passwd, err := filepath.Abs("testdata/passwd")
	a.must(err)
	a.must(os.WriteFile(a.Path("own.hcl"), fmt.Appendf(nil, `
ports { http = %d  rpc = %d  serf = %d }
advertise { http = "127.0.0.1"  rpc = "127.0.0.1"  serf = "127.0.0.1" }
client {
  chroot_env { %q = "/bin/app"  %q = "/etc/passwd" }
}
`, port, port+1, port+2, program("app"), passwd), 0o600))
	a.start()
	return a
}

// dataDir has a short name, since Nomad puts the plugin's socket far below it.
func (a *agent) dataDir() string { return a.Path("n") }

func (a *agent) address() string { return fmt.Sprintf("http://127.0.0.1:%d", a.port) }

func (a *agent) start() {
	a.t.Helper()
	var err error
	a.process, err = a.Start("nomad", []string{
		"nomad", "agent", "-config=testdata/agent.hcl", "-config=" + a.Path("own.hcl"), "-data-dir=" + a.dataDir(),
	}, harness.NodeNamespace)
	a.must(err)
	a.wait("the client", func() bool {
		var nodes []struct{ Status string }
		return a.get("nodes", &nodes) && len(nodes) == 1 && nodes[0].Status == "ready"
	})
}

// kill ends the agent alone. Its tasks go on.
func (a *agent) kill() {
	a.t.Helper()
	a.must(a.process.Signal(syscall.SIGKILL))
	_ = a.process.Wait(a.t.Context()) // the error is the signal
	a.process = nil
}

func (a *agent) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

func (a *agent) wait(what string, condition func() bool) {
	a.t.Helper()
	ctx, cancel := context.WithTimeout(a.t.Context(), stepLimit)
	defer cancel()
	a.must(harness.Wait(ctx, what, func() (bool, error) {
		if a.process != nil && a.process.Exited() {
			return false, a.process.Wait(ctx)
		}
		return condition(), nil
	}))
}

// get reports whether the API has answered, which it does not while the agent starts.
func (a *agent) get(path string, into any) bool {
	body, err := a.fetch(a.address() + "/v1/" + path)
	return err == nil && json.Unmarshal(body, into) == nil
}

func (a *agent) fetch(url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(a.t.Context(), http.MethodGet, url, nil)
	a.must(err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

func (a *agent) run(stdin, name string, args ...string) string {
	a.t.Helper()
	cmd := exec.CommandContext(a.t.Context(), name, args...)
	cmd.Env, cmd.Stdin = append(os.Environ(), "NOMAD_ADDR="+a.address()), strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		a.t.Fatalf("%s %s: %v\n%s", name, args, err, out)
	}
	return string(out)
}

func (a *agent) taskLogs(task string) string {
	files, err := filepath.Glob(filepath.Join(a.dataDir(), "alloc/*/alloc/logs", task+".stderr.0"))
	a.must(err)
	var logs []byte
	for _, file := range files {
		text, _ := os.ReadFile(file) // Nomad may have collected the allocation
		logs = fmt.Appendf(logs, "--- %s\n%s", file, text)
	}
	return string(logs)
}
