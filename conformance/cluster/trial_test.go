//go:build cluster

package cluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/csiward/csiward/conformance/internal/backend"
)

const (
	// patience is how long anything that must happen may take on a busy machine.
	patience = 4 * time.Minute
	// lasting is how long a harm must stay, once all that could end it has had its cue.
	lasting = 10 * time.Second
)

// trial is one side of a case: a namespace and a driver of its own, without or with the broker.
// Templates read its exported parts.
type trial struct {
	testing.TB
	Name    string
	Spec    spec
	Backend backend.Backend
	broker  bool
	api     api
	// applyFlags go to each kubectl apply.
	applyFlags []string
}

// spec says how the driver is deployed.
type spec struct {
	Controller  bool // it has a controller with the attacher and the provisioner
	Republish   bool
	SPIFFE      bool // the real SPIFFE driver, in place of the fault driver
	Surge       bool // a new pod starts, on a socket of its own, before the old one stops
	NoRegistrar bool
	SlowStart   bool // its pod waits, as if for an image, for the backend's file "pulled"
	Release     int  // changing it replaces the node's pod
	NodeID      string
	NoPodInfo   bool
	Secrets     bool // each stage has one
	Lists       bool // its controller lists volumes, without their nodes
	// RealName is the driver's name on the side with the broker, so that it gets a shipped profile. No two cases may share one.
	RealName string
	// Sockets is the node's directory in which the driver has one for its socket. The default is kubelet's plugins.
	Sockets string
	// Habits are the fault driver's. FsType, if set, puts volumes on loop devices.
	Habits, FsType string
	// Nodes are where the node's pods run, each with its own ID. Only a test that adds machines sets it.
	Nodes []string
	// Replicas are the two nodes of a controller that elects a leader. The first leads at the start.
	Replicas []string

	nodeConfig, controllerConfig string
}

// Driver is the driver's name.
func (t *trial) Driver() string {
	if t.broker && t.Spec.RealName != "" {
		return t.Spec.RealName
	}
	return t.Name + ".csiward.io"
}

// SocketDir is the node's directory with the driver's socket.
func (t *trial) SocketDir() string {
	return filepath.Join(cmp.Or(t.Spec.Sockets, "/var/lib/kubelet/plugins"), t.Driver())
}

func newTrial(tb testing.TB, name string, broker bool, s spec) *trial {
	t := &trial{TB: tb, Name: name + "-" + side(broker), Spec: s, broker: broker, applyFlags: []string{"--server-side"}}
	t.Spec.NodeID = cmp.Or(s.NodeID, "machine-1")
	var err error
	t.api, err = newAPI()
	t.must(err)
	t.Backend, err = backend.Open(filepath.Join("/var/lib/backends", t.Name))
	t.must(err)
	t.store("v1")
	if !t.Spec.SPIFFE { // That driver shows its pods the whole backend.
		t.cueAtStart("[]")
	}
	t.apply(t.render("namespace", t))
	t.Cleanup(t.finish)
	return t
}

// either returns what is expected on the trial's side.
func either(t *trial, without, with string) string {
	if t.broker {
		return with
	}
	return without
}

func side(broker bool) string {
	if broker {
		return "with"
	}
	return "without"
}

// bothWays plays a case without and with the injected broker, beside all other such cases.
func bothWays(t *testing.T, name string, s spec, play func(*trial)) {
	t.Parallel()
	for _, broker := range []bool{false, true} {
		t.Run(side(broker), func(t *testing.T) {
			t.Parallel()
			trial := newTrial(t, name, broker, s)
			trial.install()
			trial.awaitDriver()
			play(trial)
		})
	}
}

func (t *trial) must(err error) {
	t.Helper()
	if err != nil {
		causes.Printf("%s: %s: %v", t.TB.Name(), t.Name, err)
		t.Fatalf("%s: %v", t.Name, err)
	}
}

var causes = log.New(io.Discard, "cause: ", 0)

// TestMain ends with the cause of each failure, which is hard to find among the pods' logs that follow it.
func TestMain(m *testing.M) {
	var text strings.Builder
	causes.SetOutput(&text)
	m.Run()
	fmt.Print(text.String())
}

func (t *trial) expect(isTrue bool, format string, args ...any) {
	t.Helper()
	if !isTrue {
		t.must(fmt.Errorf(format, args...))
	}
}

func (t *trial) await(what string, isTrue func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !isTrue(); time.Sleep(500 * time.Millisecond) {
		t.expect(time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func (t *trial) stays(what string, isTrue func() bool) {
	t.Helper()
	for end := time.Now().Add(lasting); time.Now().Before(end); time.Sleep(500 * time.Millisecond) {
		t.expect(isTrue(), "it did not stay so that %s", what)
	}
}

type output struct{ stdout, stderr string }

// try has no context of the test's, which would have ended when a failure is described.
func try(stdin string, argv ...string) (output, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, &stdout, &stderr)
	}
	return output{stdout.String(), stderr.String()}, err
}

func (t *trial) run(stdin string, argv ...string) output {
	t.Helper()
	out, err := try(stdin, argv...)
	t.must(err)
	return out
}

func (t *trial) kubectl(args ...string) string {
	t.Helper()
	return t.run("", append([]string{"kubectl", "-n", t.Name}, args...)...).stdout
}

func (t *trial) apply(manifests string) {
	t.Helper()
	t.run(manifests, append([]string{"kubectl", "apply", "-f", "-"}, t.applyFlags...)...)
}

func (t *trial) render(name string, data any) string {
	t.Helper()
	templates, err := template.ParseFiles("testdata/manifests.yaml")
	t.must(err)
	var text strings.Builder
	t.must(templates.ExecuteTemplate(&text, name, data))
	return text.String()
}

// file saves text in the trial's own directory, and returns its path.
func (t *trial) file(name, text string) string {
	t.Helper()
	path := clusterFile(filepath.Join("trials", t.Name, name))
	t.must(os.MkdirAll(filepath.Dir(path), 0o750))
	t.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// finish stops the trial's containers, which would slow the others. All else goes with the cluster.
func (t *trial) finish() {
	if t.Failed() {
		t.describe()
	}
	t.kubectl("delete", "jobs,deployments,daemonsets,pods", "--all", "--wait=false")
}

func (t *trial) describe() {
	for _, command := range []string{
		"get pods,pvc", "get events --field-selector=type=Warning,reason!=MissingClusterDNS",
		"logs --selector=app --prefix --all-containers --ignore-errors --tail=15",
		"logs --selector=app.kubernetes.io/name=csiward --prefix --tail=30",
	} {
		out, err := try("", strings.Fields("kubectl -n "+t.Name+" "+command)...)
		t.Logf("%s: kubectl %s: %v\n%s", t.Name, command, err, out.stdout)
	}
}
