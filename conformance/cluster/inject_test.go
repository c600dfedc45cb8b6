//go:build cluster

package cluster

import (
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"
)

// injectAsIs runs inject with no flag but the image and these.
func (t *trial) injectAsIs(manifests string, flags ...string) output {
	t.Helper()
	return t.run(manifests, append([]string{"csiward", "inject", "--image", "csiward:dev"}, flags...)...)
}

// followAdvice deletes the driver's pod as inject has said. Draining the node would end the other tests, so only the trial's pod leaves it.
func (t *trial) followAdvice(notes string) {
	t.Helper()
	t.removeCleanly("web")
	t.await("the volume is unstaged", func() bool { return !t.mounted(t.Driver()) })
	t.run("", "sh", "-c", strings.ReplaceAll(regexp.MustCompile(`kubectl delete pod .*`).FindString(notes), "NODE", "node"))
	t.awaitDriver()
	t.start(app{Name: "web", Claim: "data"})
}

// applyUnnoticed checks that the manifests leave the driver's pod and its mount alone.
func (t *trial) applyUnnoticed(manifests string) {
	t.Helper()
	driver := t.nodePod().Metadata
	t.apply(manifests)
	t.stays("the driver's pod runs", func() bool { p := t.pod(driver.Name); return p.Metadata.UID == driver.UID && p.ready() })
	got, err := t.shell("web", "cat /data/written")
	t.expect(got == "rows", "the pod reads %q: %v", got, err)
}

func TestInjectingAndRemovingEndNoFUSEMount(test *testing.T) {
	test.Parallel()
	t := newTrial(test, "ondelete", true, spec{Controller: true, Habits: "fuse"})
	t.applyFlags = nil
	t.installPlain()
	t.awaitDriver()
	t.start(app{Name: "web", Claim: "data"})
	t.must(t.write("web", "rows"))

	injected := t.injectAsIs(t.render("node", t))
	t.applyUnnoticed(injected.stdout)
	t.followAdvice(injected.stderr)
	t.expect(t.nodePod().container("csiward").Ready, "the new pod has no broker")

	leaving := t.run(injected.stdout, "csiward", "inject", "--remove")
	t.applyUnnoticed(leaving.stdout)
	t.followAdvice(leaving.stderr)
	t.expect(t.nodePod().container("csiward").Name == "", "the broker still runs")
	t.applyUnnoticed(t.run(injected.stdout, "csiward", "inject", "--remove", "--on-delete=false").stdout)
	strategy := t.kubectl("get", "daemonset", "node", "-o", "jsonpath={.spec.updateStrategy.type}")
	t.expect(strategy == "RollingUpdate", "the strategy is %s", strategy)
}

// The API server gives a StatefulSet a rollingUpdate, which it then refuses beside OnDelete.
func TestAStatefulSetTakesOnDelete(test *testing.T) {
	test.Parallel()
	t := newTrial(test, "stateful", true, spec{})
	apply := func(name, manifests, want string) {
		t.apply(manifests)
		got := t.kubectl("get", "statefulset", name, "-o", "jsonpath={.spec.updateStrategy.type}")
		t.expect(got == want, "%s has the strategy %s", name, got)
	}
	named := func(name string) (string, output) {
		plain := strings.NewReplacer("DaemonSet\nmetadata: {name: node", "StatefulSet\nmetadata: {name: "+name,
			"  selector:", "  replicas: 0\n  selector:", "app: node", "app: "+name).Replace(t.render("node", t))
		return plain, t.injectAsIs(plain)
	}
	_, injected := named("fresh")
	apply("fresh", injected.stdout, "OnDelete")

	plain, injected := named("server-side")
	apply("server-side", plain, "RollingUpdate")
	t.run("", "sh", "-c", regexp.MustCompile(`kubectl patch .*`).FindString(injected.stderr))
	apply("server-side", injected.stdout, "OnDelete")

	t.applyFlags = nil
	plain, injected = named("client-side")
	apply("client-side", plain, "RollingUpdate")
	apply("client-side", injected.stdout, "OnDelete")
	apply("client-side", plain, "RollingUpdate")
}

// The sidecar gets the smallest limits that inject gives, and then a Go module by a reload.
func TestAGuaranteedDriverStaysSoUnderAQuota(test *testing.T) {
	test.Parallel()
	t := newTrial(test, "limits", true, spec{Controller: true})
	t.kubectl("create", "quota", "limits", "--hard=limits.cpu=4,limits.memory=4Gi")
	t.await("the quota is in force", func() bool { return t.kubectl("get", "quota", "limits", "-o", "jsonpath={.status.used}") != "" })
	limited := regexp.MustCompile(`(?m)^( +)image: .*$`).ReplaceAllString(t.render("driver", t), "$0\n${1}resources: {limits: {cpu: 50m, memory: 100Mi}}")
	injected := t.injectAsIs(limited).stdout
	t.apply(injected)
	t.awaitDriver()
	classes := t.kubectl("get", "pods", "-o", "jsonpath={.items[*].status.qosClass}")
	t.expect(classes == "Guaranteed Guaranteed", "the pods are %s", classes)
	t.kubectl("delete", "quota", "limits") // The tests' other pods have no limits.

	broker := t.nodePod().Metadata.Name
	t.apply(t.injectAsIs(injected, "--node-config", t.file("node.yaml", "policies: [{profile: auto}, {wasm: "+clusterFile("tenant.wasm")+", settings: {allow: tenant}}]")).stdout)
	t.await("the module runs", func() bool {
		t.resync(broker)
		time.Sleep(time.Second)
		out, err := try("", "kubectl", "-n", t.Name, "exec", broker, "-c", "csiward", "--", "csiward", "status", "-o", "json")
		return err == nil && strings.Contains(out.stdout, `"tenant"`)
	})
	t.start(app{Name: "web", Claim: "data"})
	t.create(app{Name: "stranger", Account: "stranger"})
	t.awaitWarning("stranger", "FailedMount", "is not a tenant")
	t.expect(t.nodePod().Metadata.Name == broker && t.nodePod().container("csiward").RestartCount == 0, "the broker was restarted")
}

func TestATakenPortOnTheHostsNetworkStopsNothing(test *testing.T) {
	test.Parallel()
	t := newTrial(test, "hostport", true, spec{Controller: true})
	injected := t.injectAsIs(strings.ReplaceAll(t.render("driver", t), "      serviceAccountName:", "      hostNetwork: true\n      serviceAccountName:")).stdout
	port := regexp.MustCompile(`--http-endpoint=(:\d+)`).FindStringSubmatch(injected)[1] // the node's
	other, err := new(net.ListenConfig).Listen(t.Context(), "tcp", port)
	t.must(err)
	defer other.Close()
	t.apply(injected)
	t.awaitDriver()
	t.start(app{Name: "web", Claim: "data"})

	// The address is the one that the PodMonitor builds.
	awaitMetrics := func(app, series string) {
		address := t.kubectl("get", "pods", "--selector=app="+app, "-o", "jsonpath={.items[0].status.podIP}:{.items[0].metadata.annotations.csiward/http-port}")
		t.await(address+" has the metrics of "+series, func() bool {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
			t.must(err)
			response, err := (&http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: lasting}).RoundTrip(request)
			if err != nil {
				return false
			}
			defer response.Body.Close()
			text, err := io.ReadAll(response.Body)
			return err == nil && strings.Contains(string(text), series)
		})
	}
	awaitMetrics("controller", "CreateVolume")
	t.must(other.Close())
	awaitMetrics("node", publish)
	t.expect(t.nodePod().container("csiward").RestartCount == 0, "the broker was restarted")
}
