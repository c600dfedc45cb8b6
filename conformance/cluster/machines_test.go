//go:build cluster

package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	firstNode  = "node"
	secondNode = "node-2"
	thirdNode  = "node-3"
)

// machineID is the driver's ID for a node, in a trial whose spec has Nodes.
func machineID(node string) string { return "machine-" + node }

// machine is a node that extra-node.sh runs.
type machine struct {
	name    string
	process *exec.Cmd
}

type node struct {
	Status struct {
		NodeInfo   struct{ BootID string }
		Conditions []nodeCondition
	}
}

type nodeCondition struct{ Type, Status string }

func (t *trial) node(name string) node { return get[node](t, "/api/v1/nodes/"+name) }

// addMachines adds nodes to the cluster until the test ends. The test must not be a parallel one,
// so that the tests that count on a single node never see them.
func addMachines(test *testing.T, names ...string) []*machine {
	t := &trial{TB: test, Name: "default"}
	var err error
	t.api, err = newAPI()
	t.must(err)
	var machines []*machine
	for _, name := range names {
		m := &machine{name: name}
		m.powerOn(t)
		machines = append(machines, m)
		t.Cleanup(func() {
			m.cutPower(t)
			t.kubectl("delete", "node", name, "--ignore-not-found")
			t.run("", "kubectl", "delete", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+name, "--force", "--wait=false")
		})
	}
	for _, name := range names {
		t.await(name+" is ready", func() bool {
			return slices.Contains(t.node(name).Status.Conditions, nodeCondition{"Ready", "True"})
		})
	}
	return machines
}

func (m *machine) powerOn(t *trial) {
	t.Helper()
	log, err := os.OpenFile(filepath.Join("/var/log", m.name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	t.must(err)
	defer log.Close()
	m.process = exec.Command("bash", "extra-node.sh", strings.TrimPrefix(m.name, "node-")) //nolint:noctx // it outlives the subtest that reboots it
	m.process.Stdout, m.process.Stderr = log, log
	t.must(m.process.Start())
}

// cutPower kills the node's first process, and returns once the kernel has ended all the others.
func (m *machine) cutPower(t *trial) {
	t.Helper()
	if m.process == nil {
		return
	}
	t.must(m.process.Process.Kill())
	_ = m.process.Wait() // It reports the kill.
	m.process = nil
	t.await(m.name+" has no process left", func() bool {
		// One of the two is the node's group, under cgroup v1 or v2.
		v1, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup/pids", m.name, "pids.current"))
		v2, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup", m.name, "pids.current"))
		return string(v1)+string(v2) == "0\n"
	})
}
