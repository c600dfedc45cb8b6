//go:build cluster

package cluster

import (
	"strings"
	"testing"
)

// kill ends a container of the node's pod with SIGKILL, and waits for the next.
func (t *trial) kill(name string) {
	t.Helper()
	victim := t.nodePod().container(name)
	t.run("", "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "KILL", strings.TrimPrefix(victim.ContainerID, "containerd://"))
	t.await(name+" is back", func() bool { return t.nodePod().container(name).RestartCount > victim.RestartCount })
}

// The side without the broker has its driver killed, which is the disturbance to compare with.
func TestKillingTheBrokerDisturbsNoPod(t *testing.T) {
	bothWays(t, "kill", spec{nodeConfig: "policies: [rollback, republish, mountcheck]"}, func(t *trial) {
		before := t.start(app{Name: "old"})
		_, err := t.shell("old", "rm /data/*; printf rows >/data/written")
		t.must(err)
		if t.broker {
			t.kill("csiward")
			for _, name := range []string{"driver", "node-driver-registrar"} {
				t.expect(t.nodePod().container(name).RestartCount == 0, "%s was restarted too", name)
			}
		} else {
			t.kill("driver")
		}
		t.start(app{Name: "new"})
		t.expectUndisturbed(before, "rows")
		t.removeCleanly("old")
	})
}

// The side without the broker has its driver's pods replaced at the same two points.
func TestPodsAreTornDownCleanlyAfterRemove(t *testing.T) {
	t.Parallel()
	s := spec{
		Controller: true,
		nodeConfig: "{kubernetes: {events: true}, policies: [rollback, readonly]}", controllerConfig: "policies: [retry]",
	}
	for _, row := range []struct {
		name       string
		broker     bool
		applyFlags []string
	}{
		{"client-side", false, nil},
		{"client-side", true, nil},
		{"server-side", true, []string{"--server-side", "--force-conflicts"}},
	} {
		t.Run(side(row.broker)+"/"+row.name, func(t *testing.T) {
			t.Parallel()
			adoptAndLeave(newTrial(t, row.name, row.broker, s), row.applyFlags)
		})
	}
}

// adoptAndLeave starts from a plain kubectl apply, as most drivers' guides do, and goes on with the flags.
func adoptAndLeave(t *trial, applyFlags []string) {
	t.applyFlags = nil
	t.installPlain()
	t.applyFlags = applyFlags
	t.awaitDriver()
	objects := t.objects()
	earlier := t.start(app{Name: "earlier", Claim: "data"})
	t.must(t.write("earlier", "rows"))

	t.Spec.Release++
	t.install()
	t.awaitDriver()
	t.expect((t.objects() != objects) == t.broker, "inject, and nothing else, must add objects")
	t.start(app{Name: "later", Claim: "models", Mode: "ReadOnlyMany"})
	t.expect((t.write("later", "scribble") != nil) == t.broker, "the claim must be read-only with the broker, and only with it")

	t.Spec.Release++
	if t.broker {
		t.leave()
	} else {
		t.install()
		t.awaitDriver()
	}
	t.expect(t.nodePod().container("csiward").Name == "", "the broker still runs")
	t.expect(t.objects() == objects, "these were there before:\n%s\nand these are now:\n%s", objects, t.objects())
	t.expectUndisturbed(earlier, "rows")

	t.removeCleanly("earlier")
	t.removeCleanly("later")
	t.kubectl("delete", "pvc", "--all", "--wait=false")
	t.await("both volumes are detached and deleted", func() bool { return len(t.volumes()) == 0 })
	t.expect(!t.mounted(t.Driver()), "a staging mount is left")
}

// leave applies the output of inject --remove, and runs the commands that it prints.
func (t *trial) leave() {
	removed := t.run(t.inject(t.render("driver", t)), "csiward", "inject", "--remove")
	t.apply(removed.stdout)
	t.awaitDriver()
	for line := range strings.Lines(removed.stderr) {
		if command := strings.TrimSpace(line); strings.HasPrefix(command, "kubectl ") {
			t.run("", "sh", "-c", command)
		}
	}
}

// objects lists the trial's objects of the kinds that inject adds.
func (t *trial) objects() string {
	names := t.kubectl("get", "configmaps,serviceaccounts,roles,rolebindings", "-o", "name")
	for name := range strings.Lines(t.kubectl("get", "clusterroles,clusterrolebindings", "-o", "name")) {
		if strings.HasSuffix(name, "."+t.Name+"\n") {
			names += name
		}
	}
	return names
}
