//go:build long

package proof

import (
	"context"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"google.golang.org/grpc"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cgroup"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

// The reasons that status gives for a driver whose calls go direct.
const (
	adopted      = ""
	excepted     = "excepted"
	hasBroker    = "has-broker"
	stale        = "stale-registration"
	notAttached  = "not-attached"
	badRegistrar = "registrar"
	unreachable  = "unreachable"
	notArriving  = "not-arriving"
	passedBy     = "passed-by"
)

// adopter is a node for a broker that adopts. Its kubelet has a cgroup of its own, so nothing else on the machine is redirected.
type adopter struct {
	*node
	group *cgroup.Group
	// dialer makes kubelet's connections.
	dialer *harness.Dialer
	spec   harness.BrokerSpec
}

// plugin is a driver's pod on an adopter. Its node has this driver, and a kubelet that dials the driver's own socket.
type plugin struct {
	*node
	name      string
	spec      harness.DriverSpec
	registrar *caller.Registrar
}

// newAdopter does not start the broker yet.
func newAdopter(t *testing.T, policies ...string) *adopter {
	t.Helper()
	t.Parallel()
	if !harnesstest.KernelRedirects(t) {
		harnesstest.Skip(t, "adoption needs Linux 6.7 or later")
	}
	group := harnesstest.Cgroup(t, cgroup.Unified)
	a := &adopter{node: newNode(t), group: group}
	a.spec = a.Adopting(group.Dir(), policies...)
	a.dialer = a.newDialer("kubelet", group.Wrapper())
	return a
}

func (a *adopter) newDialer(name string, wrapper []string) *harness.Dialer {
	a.t.Helper()
	dialer, err := a.StartDialer(a.ctx, name, wrapper, harness.HostToContainer)
	a.must(err)
	return dialer
}

func (a *adopter) launch() {
	a.t.Helper()
	var err error
	a.broker, err = a.LaunchBroker(a.ctx, a.spec)
	a.must(err)
}

// hiding returns a wrapper whose program sees an empty folder at dir. The program needs a mount namespace that only receives.
func (a *adopter) hiding(dir string) []string {
	a.must(os.MkdirAll(dir, 0o750))
	return []string{"/bin/sh", "-c", `mount -t tmpfs hidden "$0" && exec "$@"`, dir}
}

// pluginCount gives each driver a name of its own. The tests share a mount table, in which a broker finds mounts by that name.
var pluginCount atomic.Int32

// newPlugin describes a driver with the fault driver's flags, and starts nothing.
func (a *adopter) newPlugin(flags ...string) *plugin {
	name := fmt.Sprintf("d%d.csiward.io", pluginCount.Add(1))
	return &plugin{
		node: &node{Rig: a.Rig, t: a.t, ctx: a.ctx}, name: name,
		spec: harness.DriverSpec{Instance: name, Socket: a.Endpoint(name), Propagation: harness.Bidirectional, Flags: append([]string{"--name", name}, flags...)},
	}
}

// start runs the driver, and then its registrar.
func (a *adopter) start(p *plugin) *plugin {
	a.t.Helper()
	p.startDriver(p.spec)
	a.offer(p, p.spec.Socket)
	return p
}

// offer registers the driver at an endpoint, which kubelet then dials for each call.
func (a *adopter) offer(p *plugin, endpoint string) {
	a.t.Helper()
	p.registrar = a.register(&caller.Registrar{Name: p.name, Endpoint: endpoint})
	if p.kubelet == nil {
		p.kubelet = caller.NewKubelet(endpoint, a.Path("kubelet"))
		p.kubelet.Driver = p.name
	}
	p.kubelet.Conn = caller.Anew{Socket: endpoint, Options: []grpc.DialOption{
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return a.dialer.Dial(endpoint) }),
	}}
}

// register fails the test in the end if the registrar was asked for anything but GetInfo. A real one exits on a bad status.
func (a *adopter) register(r *caller.Registrar) *caller.Registrar {
	a.t.Helper()
	a.must(r.Start(a.ctx, a.PluginRegistry()))
	a.t.Cleanup(func() {
		r.Stop()
		if asked := r.Asked(); slices.ContainsFunc(asked, func(method string) bool { return method != "GetInfo" }) {
			a.t.Errorf("the registrar of %q was asked %v", r.Name, asked)
		}
	})
	return r
}

// adoptOne starts a driver and the broker, and waits until that is in front.
func (a *adopter) adoptOne(flags ...string) *plugin {
	a.t.Helper()
	p := a.start(a.newPlugin(flags...))
	a.launch()
	a.expect(p, adopted)
	return p
}

// goesDirect asks the kernel where a new connection to the driver leads.
func (p *plugin) goesDirect(dialer *harness.Dialer) bool {
	p.t.Helper()
	direct, err := dialer.GoesDirect(p.registrar.Endpoint)
	p.must(err)
	return direct
}

// expect waits for status to give the reason, and checks that kubelet's connections do as it says.
func (a *adopter) expect(p *plugin, reason string) harness.Registered {
	a.t.Helper()
	shown := a.expectShown(p.name, reason)
	if direct := p.goesDirect(a.dialer); direct == (reason == adopted) || shown.Endpoint != p.registrar.Endpoint {
		a.t.Fatalf("a connection to %s goes direct: %t; status says %+v", p.registrar.Endpoint, direct, shown)
	}
	return shown
}

// expectShown waits for status, the metric and doctor to agree on the reason.
func (a *adopter) expectShown(name, reason string) harness.Registered {
	a.t.Helper()
	shown, err := a.broker.AwaitReason(a.ctx, name, reason)
	a.must(err)
	value, fault := 0, !slices.Contains([]string{adopted, excepted, hasBroker, stale}, reason)
	if reason == adopted {
		value = 1
	}
	if a.spec.Metrics {
		want := fmt.Sprintf("csiward_adopted{driver_name=%q,reason=%q} %d", name, reason, value)
		got := regexp.MustCompile(`csiward_adopted\{driver_name="`+regexp.QuoteMeta(name)+`".*`).FindAllString(a.metrics(), -1)
		if !slices.Equal(got, []string{want}) {
			a.t.Errorf("the metrics have %q, want %s", got, want)
		}
	}
	a.wait(fmt.Sprintf("doctor to find a fault in %s: %t", name, fault), func() bool {
		findings, _ := a.examine()
		return fault == slices.ContainsFunc(findings, func(f doctorFinding) bool {
			return f.Kind == "goes-direct" && (f.Driver == name || reason == notAttached)
		})
	})
	return shown
}

func (a *adopter) registered() []harness.Registered {
	a.t.Helper()
	status, err := a.broker.Status(a.ctx)
	a.must(err)
	return status.Adoption.Drivers
}

// attached counts the programs that the kernel runs for a connect in kubelet's cgroup.
func (a *adopter) attached() int {
	a.t.Helper()
	dir, err := os.Open(a.group.Dir())
	a.must(err)
	defer dir.Close()
	found, err := link.QueryPrograms(link.QueryOptions{Target: int(dir.Fd()), Attach: ebpf.AttachCgroupUnixConnect})
	a.must(err)
	return len(found.Programs)
}

// inline returns a pod whose volume the driver fills after it has mounted it.
func (p *plugin) inline(name string) caller.Pod { return inlinePod(p.name + "-" + name) }
