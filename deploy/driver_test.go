package deploy_test

import (
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
)

func TestACallerWithoutArgsIsGivenThem(t *testing.T) {
	const resizer = "csi-resizer:2\n"
	for _, line := range []string{"", "args:", "args: null", "args: ~", "args: []", "command: [/csi-resizer]"} {
		t.Run(line, func(t *testing.T) {
			in := fixture(t, "defaults.yaml")
			if line != "" {
				in = replaced(t, in, resizer, resizer+"          "+line+"\n")
			}
			out, _ := roundTrip(t, in, deploy.Options{Strict: true})
			same(t, "its args", []string{"--csi-address=/run/csi/csiward-socket"}, only(t, out, "Deployment").Spec.Template.Spec.Containers[2].Args)
		})
	}
	refused(t, fixture(t, "defaults.yaml", resizer, resizer+"          command: [sh, -c, /csi-resizer]\n"), deploy.Options{Strict: true}, "give it --csi-address")
}

func TestTheSidecarCanDialAControllerWhoseImageNamesItsUser(t *testing.T) {
	const driver, attacher, resizer = "disk:3\n", "csi-attacher:4\n", "csi-resizer:2\n"
	with := func(context string, images ...string) (pairs []string) {
		for _, image := range images {
			pairs = append(pairs, image, image+"          securityContext: "+context+"\n")
		}
		return pairs
	}
	for name, c := range map[string]struct {
		manifest string
		keeps    bool
	}{
		"no user is declared":        {fixture(t, "defaults.yaml"), true},
		"the user is declared":       {fixture(t, "defaults.yaml", with("{runAsUser: 0}", driver)...), false},
		"no caller could dial it so": {fixture(t, "defaults.yaml", with("{capabilities: {drop: [all]}}", attacher, resizer)...), false},
		"a node":                     {fixture(t, "node.yaml"), false},
	} {
		out, _ := roundTrip(t, c.manifest, deploy.Options{Strict: true})
		same(t, name+": it keeps a capability", c.keeps, !strings.Contains(out, "ALL"))
		same(t, name+": it drops the others by name", c.keeps, strings.Contains(out, "NET_RAW"))
		contains(t, out, "!DAC_OVERRIDE")
	}
}

const proxyImage = "grpc-proxy:1\n"

var proxyAsUser70 = []string{proxyImage, proxyImage + "          securityContext: {runAsUser: 70}\n"}

func TestMountsAreSeenBehindAProxy(t *testing.T) {
	for name, c := range map[string]struct{ change, want []string }{
		"both as root":             {nil, []string{"--sees-mounts", "path: /var/lib/kubelet/pods", "csiward-staging", "spc_t", "!sees no mounts"}},
		"the proxy's user listens": {proxyAsUser70, []string{"--sees-mounts", "runAsUser: 70\n"}},
		"a mounter that has nothing to do with the socket": {
			[]string{"- {name: sockets, mountPath: /sockets}\n            - {name: kubelet, mountPath: /var/lib/kubelet,", "- {name: kubelet, mountPath: /var/lib/kubelet/pods, subPath: pods,"},
			[]string{"!--sees-mounts", "sees no mounts"}},
		"a listener that publishes by itself": {
			[]string{"inner.sock]\n          volumeMounts:\n", "inner.sock]\n          volumeMounts:\n            - {name: kubelet, mountPath: /var/lib/kubelet}\n"},
			[]string{"!--sees-mounts", "sees no mounts"}},
	} {
		t.Run(name, func(t *testing.T) {
			out, notes := roundTrip(t, fixture(t, "proxied.yaml", c.change...), deploy.Options{Strict: true})
			contains(t, out+notes, c.want...)
		})
	}
}

func named(drivers ...string) deploy.Options {
	return deploy.Options{DriverContainers: drivers, Strict: true}
}

func TestNamingTheDriver(t *testing.T) {
	twoCandidates := fixture(t, "defaults.yaml", "        - name: attach\n", "        - {name: addons, args: [/run/csi/socket], securityContext: {runAsUser: 70}, "+
		"volumeMounts: [{name: sockets, mountPath: /run/csi}]}\n        - name: attach\n")
	refused(t, twoCandidates, named(), "could be the driver", "--driver-container")
	out, _ := roundTrip(t, twoCandidates, named("disk"))
	contains(t, out, "runAsUser: 0\n")
	out, _ = roundTrip(t, twoCandidates+"---\n"+fixture(t, "node.yaml"), named("addons"))
	contains(t, out, "runAsUser: 70\n", "--sees-mounts")

	likeACaller := fixture(t, "defaults.yaml", "[--endpoint=", "[--leader-election, --csi-address=")
	refused(t, likeACaller, named(), "another pod")
	out, _ = roundTrip(t, likeACaller, named("disk"))
	contains(t, out, "--csi-address=unix:///run/csi/socket]")

	_, notes := roundTrip(t, fixture(t, "proxied.yaml", proxyAsUser70...), named("nas"))
	contains(t, notes, `container "proxy" names the socket and runs as another user`)
}

func TestNamingTheWrongDriver(t *testing.T) {
	node := fixture(t, "node.yaml")
	refused(t, node, deploy.Options{DriverContainers: []string{"disk", "dsik"}}, `"dsik", and no workload has a container`)
	refused(t, replaced(t, node, "{name: sockets, mountPath: /probed}", "{name: other, mountPath: /probed}"), named("watch"), "is not the driver")
	refused(t, node, deploy.Options{DriverContainers: []string{"disk"}, Remove: true}, "--remove")
	refused(t, "kind: ResourceList\nitems: []\nfunctionConfig: {spec: {driverContainer: 'a,b'}}\n", deploy.Options{}, `--driver-container is "a"`)
}

func TestNamingTheDriverOfAnInjectedWorkload(t *testing.T) {
	injected, _ := inject(t, fixture(t, "proxied.yaml", proxyAsUser70...), deploy.Options{})
	out, _ := inject(t, injected, named("proxy"))
	same(t, "with the container that was guessed", injected, out)
	refused(t, injected, named("nas"), "another user or other mounts", "--remove")
}
