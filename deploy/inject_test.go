package deploy_test

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/csiward/csiward/deploy"
)

var update = flag.Bool("update", false, "write the golden files again")

func TestGolden(t *testing.T) {
	for name, o := range map[string]deploy.Options{
		"node":       {Version: "v1.2.3"},
		"controller": {Image: "registry.example/csiward:1", ControllerConfig: config(t, "kubernetes: {events: true, attachments: true}\npolicies: [retry]\n")},
	} {
		out, _ := roundTrip(t, fixture(t, name+".yaml"), o)
		if *update {
			must(t, os.WriteFile("testdata/"+name+".injected.yaml", []byte(out), 0o600))
		}
		same(t, name, fixture(t, name+".injected.yaml"), out)
	}
}

func TestKubernetesKnowsEveryField(t *testing.T) {
	documents := slices.Concat(strings.Split(fixture(t, "node.injected.yaml"), "---\n")[2:], strings.Split(fixture(t, "controller.injected.yaml"), "---\n")[1:])
	for i, typed := range []any{new(appsv1.DaemonSet), new(corev1.ConfigMap), new(rbacv1.ClusterRole), new(rbacv1.ClusterRoleBinding), new(appsv1.Deployment)} {
		must(t, kubeyaml.UnmarshalStrict([]byte(documents[i]), typed))
	}
}

const (
	address      = "            - --csi-address=/plugin/csi.sock\n"
	registration = `            - "--kubelet-registration-path=/var/lib/kubelet/plugins/disk.example/csi.sock"` + "\n"
	registrar    = "          image: registry.example/csi-node-driver-registrar:2\n"
	podSpec      = "      serviceAccountName: disk\n"
	privileged   = "{privileged: true}"
	wholeKubelet = "{name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}"
)

func inRegistrar(line string) []string {
	return []string{registrar, registrar + "          " + line + "\n"}
}

func inPod(line string) []string { return []string{podSpec, podSpec + "      " + line + "\n"} }

func viaVariable(reference, env string) []string {
	return append(inRegistrar("env: "+env), "--csi-address=/plugin/csi.sock", "--csi-address="+reference)
}

func byScript(script string) []string {
	return []string{"          args:\n" + address + registration, "          command: [/bin/sh, -c]\n          args:\n            - " + script +
		" --kubelet-registration-path=/var/lib/kubelet/plugins/disk.example/csi.sock\n"}
}

func TestWiring(t *testing.T) {
	for _, c := range []struct {
		name   string
		change []string
		// want is in the output or the notes; with a ! it is not.
		want []string
	}{
		{"one dash, and the value apart", []string{"--csi-address=/plugin/csi.sock", "-csi-address\n            - /plugin/csi.sock"}, []string{"- /plugin/csiward.sock"}},
		{"a scheme", []string{"=/plugin/csi.sock", "=unix://plugin/csi.sock"}, []string{"=unix://plugin/csiward.sock"}},
		{"a variable", viaVariable("$(A)", "[{name: A, value: /plugin/csi.sock}]"), []string{"=$(A)", "value: /plugin/csiward.sock"}},
		{"a variable for the directory", viaVariable("$(D)/csi.sock", "[{name: D, value: /plugin}]"), []string{"=$(D)/csiward.sock"}},
		{"variables in variables", viaVariable("$(A)", `[{name: F, value: csi.sock}, {name: A, value: "/plugin/$(F)"}]`), []string{"F, value: csiward.sock"}},
		{"a script", byScript("rm -f /plugin/csi.sock.lock; exec /r --csi-address='/plugin/csi.sock'"), []string{"rm -f /plugin/csi.sock.lock", "='/plugin/csiward.sock'"}},
		{"a script's variable", append(byScript(`/r --csi-address "${A}"`), inRegistrar("env: [{name: A, value: /plugin/csi.sock}]")...), []string{"value: /plugin/csiward.sock"}},
		{"the default address", []string{address, "", "/plugin/}", "/run/csi}", `example/csi.sock"`, `example/socket"`, "/run/disk/csi.sock", "/run/disk/socket"},
			[]string{"- --csi-address=/run/csi/csiward-socket", "example/csiward-socket", "--csi-address=unix:///csi/socket"}},
		{"a probe repeats the registration", inRegistrar("livenessProbe: {exec: {command: [/r, --kubelet-registration-path=/var/lib/kubelet/plugins/disk.example/csi.sock]}}"),
			[]string{"example/csiward.sock]"}},
		{"a hook deletes the driver's socket", inRegistrar("lifecycle: {preStop: {exec: {command: [sh, -c, rm /plugin/csi.sock]}}}"), []string{"rm /plugin/csi.sock]"}},
		{"a registrar under another name", []string{"csi-node-driver-registrar:2", "mirror@sha256:00"}, []string{"=/plugin/csiward.sock"}},
		{"a driver that takes --csi-address", []string{"--endpoint=unix:", "--csi-address=unix:"}, []string{"!warning: DaemonSet"}},
		{"a driver that names no socket", []string{`"--endpoint=unix:///run/disk/csi.sock"`, ""}, []string{"--sees-mounts"}},
		{"an unknown container that dials", []string{"livenessprobe:2", "helper:2"}, []string{`"watch" is no sidecar that csiward knows`}},
		{"the socket's directory under two volumes", []string{"{name: sockets, mountPath: /plugin/}", "{name: kubelet, mountPath: /plugin, subPath: plugins/disk.example}"},
			[]string{"- name: kubelet\n              mountPath: /csi\n              subPath: plugins/disk.example\n"}},
		{"another kubelet root", []string{"/var/lib/kubelet", "/data/k0s/node"}, []string{"mountPath: /data/k0s/node/pods", "path: /data/k0s/node/plugins/kubernetes.io/csi", "!/var/lib/kubelet"}},
		{"a root that is elsewhere on the node", []string{"{path: /var/lib/kubelet}", "{path: /mnt/k}"}, []string{"mountPath: /var/lib/kubelet/pods", "path: /mnt/k/pods"}},
		{"only the pods directory", []string{wholeKubelet, "{name: kubelet, mountPath: /var/lib/kubelet/pods, subPath: pods, mountPropagation: Bidirectional}"},
			[]string{"path: /var/lib/kubelet/pods", "!csiward-staging"}},
		{"no mounts that reach the node", []string{", mountPropagation: Bidirectional", ""}, []string{"!--sees-mounts", "!csiward-pods", "sees no mounts"}},
		{"a driver that is not root", []string{privileged, "{runAsUser: 70, runAsGroup: 71, runAsNonRoot: yes}"},
			[]string{"runAsUser: 70\n", "runAsGroup: 71\n", "runAsNonRoot: true\n", "value: /csi/csiward-state", "!/var/lib/csiward", "!spc_t"}},
		{"the host's network", inPod("hostNetwork: true"), []string{"--http-endpoint=:6", "!containerPort"}},
		{"the metrics port is taken", inRegistrar("ports: [{containerPort: 9810}]"), []string{"--http-endpoint=:6", "containerPort: 6"}},
		{"a driver that outlives the containers", []string{"      containers:\n", "      initContainers:\n", privileged, privileged + "\n          restartPolicy: Always",
			"        # Tells", "      containers:\n        # Tells"}, []string{"!--linger"}},
		{"the longest path", []string{"plugins/disk.example", "plugins/" + strings.Repeat("d", 69)}, []string{"ddd/csiward.sock"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			in := fixture(t, "node.yaml", c.change...)
			out, notes := roundTrip(t, in, deploy.Options{})
			contains(t, out+notes, append(c.want, "as a node", "[--csi-address=/probed/csi.sock]", "!/run/disk/csiward")...)
		})
	}
}

func TestWhatIsNotSureIsLeft(t *testing.T) {
	for _, c := range []struct {
		change []string
		why    string
	}{
		{inPod("nodeSelector: {kubernetes.io/os: windows}"), "Windows"},
		{inPod("os: {name: windows}"), "Windows"},
		{[]string{"{path: /var/lib/kubelet}", `{path: 'C:\var\lib\kubelet'}`}, "Windows"},
		{[]string{"- {name: sockets, mountPath: /run/disk}\n            - " + wholeKubelet, "[]"}, "another pod"},
		{[]string{"csi-node-driver-registrar:2", "livenessprobe:2"}, "no registrar or other CSI sidecar"},
		{[]string{"plugins/disk.example", "plugins/" + strings.Repeat("d", 70)}, "of 108 bytes"},
		{[]string{"=/plugin/csi.sock", "=$(UNSET)"}, "not in the manifest"},
		{[]string{"=/plugin/csi.sock", "=tcp://localhost:9000"}, "not a socket in one of its volumes"},
		{[]string{"=/plugin/csi.sock", "=/tmp/csi.sock"}, "not a socket in one of its volumes"},
		{[]string{"mountPath: /plugin/}", "mountPath: /plugin/, subPathExpr: $(POD)}"}, "not a socket in one of its volumes"},
		{viaVariable("$(A)", "[{name: A, valueFrom: {configMapKeyRef: {name: c, key: k}}}]"), "not in the manifest"},
		{viaVariable("$(A).sock", "[{name: A, value: /plugin/csi}]"), "from parts"},
		{append(byScript("A=/plugin/other.sock; /r --csi-address=$A"), inRegistrar("env: [{name: A, value: /plugin/csi.sock}]")...), "not in the manifest"},
		{[]string{"path=/var/lib/kubelet/plugins/disk.example", "path=/var/lib/kubelet/plugins/other"}, "make the two agree"},
		{[]string{registration, ""}, "give it --kubelet-registration-path"},
		{[]string{"livenessprobe:2", "csi-attacher:4", "/probed/csi.sock", "/probed/other.sock"}, "second driver"},
		{[]string{privileged, "{runAsNonRoot: true}"}, "set its runAsUser"},
		{[]string{"name: watch", "name: csiward"}, "that inject did not add"},
		{[]string{"name: kubelet", "name: csiward-state"}, "that inject did not add"},
		{inRegistrar("env: [{name: X, value: /plugin/csiward.sock}]"), "already uses"},
		{[]string{"csi.sock", "csi[1].sock", "[--csi-address=/probed/csi[1].sock]", "[]"}, "letters, digits"},
		{[]string{"        # Tells", "      initContainers:\n        # Tells", registrar, registrar + "          restartPolicy: Always\n          startupProbe: {}\n"}, "for ever"},
	} {
		t.Run(c.why, func(t *testing.T) {
			in := fixture(t, "node.yaml", c.change...)
			out, notes := inject(t, in, deploy.Options{})
			same(t, "the manifests", in, out)
			contains(t, notes, `DaemonSet "disk-node" is left unchanged`, c.why)
		})
	}
}

func TestOtherWorkloadsAreNotMentioned(t *testing.T) {
	const web = "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {template: {spec: {containers: [{name: web, image: nfs-provisioner}]}}}\n"
	out, notes := roundTrip(t, fixture(t, "node.yaml")+web, deploy.Options{})
	contains(t, out, web)
	contains(t, notes, "!web")
	_, notes = inject(t, web, deploy.Options{NodeConfig: config(t, "policies: []")})
	contains(t, notes, "nothing has changed", "--node-config is not used")
}

func TestWorkloadsOfOneNameShareNothing(t *testing.T) {
	first := fixture(t, "node.yaml")
	second := fixture(t, "node.yaml", "disk.example", "disk2.example", "namespace: storage", "namespace: storage2")
	out, _ := roundTrip(t, first+"---\n"+second, deploy.Options{NodeConfig: config(t, "kubernetes: {volumes: true}")})
	seen := map[string]bool{}
	for _, o := range append(objects(t, out, "ConfigMap"), objects(t, out, "ClusterRole")...) {
		seen[o.Metadata.Namespace+"/"+o.Metadata.Name] = true
	}
	for _, o := range objects(t, out, "DaemonSet") {
		for _, v := range o.Spec.Template.Spec.Volumes {
			if v.Name == "csiward-state" {
				seen[v.HostPath.Path] = true
			}
		}
	}
	if len(seen) != 6 {
		t.Errorf("want two ConfigMaps, two roles and two state directories, got %v", seen)
	}
}

func TestInjectingAgainChangesOnlyWhatIsNamed(t *testing.T) {
	first, _ := inject(t, fixture(t, "node.yaml"), deploy.Options{Version: "v1", NodeConfig: config(t, "policies: [retry]\n")})
	first = replaced(t, first, "memory: 64Mi", "memory: 1Gi # raised")
	for name, c := range map[string]struct {
		o      deploy.Options
		change []string
	}{
		"a later release": {deploy.Options{Version: "v2"}, nil},
		"image":           {deploy.Options{Image: "r.example/c@sha256:00"}, []string{"csiward:v1", "r.example/c@sha256:00"}},
		"port":            {deploy.Options{HTTPPort: new(9000)}, []string{"9810", "9000"}},
		"no port": {deploy.Options{HTTPPort: new(0)}, []string{"            - --http-endpoint=:9810\n", "",
			"          ports:\n            - name: csiward-http\n              containerPort: 9810\n", ""}},
		"config":           {deploy.Options{NodeConfig: config(t, "policies:\n  - rollback\n")}, []string{"policies: [retry]", "policies:\n      - rollback"}},
		"the other config": {deploy.Options{ControllerConfig: config(t, "policies: []")}, nil},
	} {
		out, _ := inject(t, first, c.o)
		same(t, name, replaced(t, first, c.change...), out)
	}
}

func TestRemove(t *testing.T) {
	injected := fixture(t, "controller.injected.yaml")
	_, notes := inject(t, injected, deploy.Options{Remove: true})
	contains(t, notes,
		"kubectl delete --ignore-not-found configmap/csiward-deployment-disk-controller --namespace storage",
		"kubectl delete --ignore-not-found clusterrolebinding/csiward-deployment-disk-controller.storage clusterrole/csiward-deployment-disk-controller.storage")

	later := []string{"              - '--csi-address=", "              - --v=5\n              - '--csi-address=", "disk:3", "disk:4"}
	same(t, "after later edits", fixture(t, "controller.yaml", later...), remove(t, replaced(t, injected, later...)))

	renamed := replaced(t, injected, "name: csiward-deployment", "name: prod-csiward-deployment")
	out, notes := inject(t, renamed, deploy.Options{Remove: true})
	same(t, "after a name prefix", fixture(t, "controller.yaml"), out)
	contains(t, notes, "configmap/prod-csiward", "clusterrole/prod-csiward")

	_, notes = inject(t, out, deploy.Options{Remove: true})
	contains(t, notes, "no workload has the sidecar")
}

func TestADevelopmentBuildAsksForTheImage(t *testing.T) {
	node, injected := fixture(t, "node.yaml"), fixture(t, "node.injected.yaml")
	for _, version := range []string{"dev", "(devel)", "v0.0.0-20260102030405-0123456789ab", "v0.2.1-0.20260102030405-0123456789ab+dirty", "v0.2.0+dirty"} {
		refused(t, node, deploy.Options{Version: version}, "development build", "give --image")
		refused(t, node, deploy.Options{Version: version, Patch: true}, "give --image")
		roundTrip(t, node, deploy.Options{Version: version, Image: "mine"})
		out, _ := inject(t, injected, deploy.Options{Version: version, NodeConfig: config(t, "policies: [retry]")})
		contains(t, out, "image: csiward:v1.2.3")
		out, _ = inject(t, out, deploy.Options{Version: version, Remove: true, OnDelete: new(false)})
		same(t, "removing", node, out)
	}
	out, _ := inject(t, node, deploy.Options{Version: "v0.3.0-rc.1"})
	contains(t, out, "image: csiward:v0.3.0-rc.1")
}

func TestBadOptionsAndRecords(t *testing.T) {
	node, injected := fixture(t, "node.yaml"), fixture(t, "node.injected.yaml")
	refused(t, node, deploy.Options{Image: "a b"}, "--image")
	refused(t, node, deploy.Options{HTTPPort: new(65536)}, "--http-port")
	refused(t, node, deploy.Options{Namespace: "a/b"}, "--namespace")
	refused(t, node, deploy.Options{Remove: true, Image: "x"}, "--remove")
	refused(t, injected, deploy.Options{Remove: true, Patch: true}, "drop the component")
	refused(t, injected, deploy.Options{Patch: true}, "the driver's own manifests")
	refused(t, "kind: Service\n", deploy.Options{Patch: true}, "nothing to patch", "has a CSI driver")
	refused(t, node, deploy.Options{HelmRelease: "release.yaml"}, "needs -o patch")
	refused(t, node, deploy.Options{Patch: true, HelmRelease: "testdata/node.yaml"}, "has 0 HelmReleases")
	refused(t, node, deploy.Options{Patch: true, HelmRelease: config(t, "{kind: HelmRelease, spec: {}}")}, "give --namespace")
	refused(t, replaced(t, node, inRegistrar("ports: [{containerPort: 9000}]")...), deploy.Options{HTTPPort: new(9000)}, "uses port 9000")
	refused(t, replaced(t, injected, `"version":1`, `"version":2`), deploy.Options{Remove: true}, "a later csiward")
	refused(t, replaced(t, injected, `"front":"csiward.sock"`, `"front":""`), deploy.Options{Remove: true}, "damaged")
	refused(t, replaced(t, injected, "- name: csiward\n", "- name: other\n"), deploy.Options{}, "--remove first")
}
