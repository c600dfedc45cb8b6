package deploy_test

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/deploy"
	"github.com/csiward/csiward/plugins/policy"
)

// module assembles a Wasm policy that asks for one method, with as many bytes
// of padding as gzip cannot shrink.
func module(t *testing.T, padding int) string {
	t.Helper()
	return moduleWith(t, padding, &policy.Hook{Methods: []string{policy.NodePublishVolume}, Before: true})
}

func moduleWith(t *testing.T, padding int, hook *policy.Hook) string {
	t.Helper()
	manifest, err := (&policy.Manifest{Name: "tiny", Hooks: []*policy.Hook{hook}}).MarshalVT()
	must(t, err)
	noise := make([]byte, padding)
	_, err = rand.NewChaCha8([32]byte{byte(padding)}).Read(noise)
	must(t, err)
	sized := func(parts ...string) string {
		body := strings.Join(parts, "")
		return string(binary.AppendUvarint(nil, uint64(len(body)))) + body
	}
	return "\x00asm\x01\x00\x00\x00" +
		"\x01" + sized("\x03\x60\x02\x7f\x7f\x00\x60\x01\x7f\x00\x60\x00\x00") + // types
		"\x02" + sized("\x01", sized("csiward"), sized("write_output"), "\x00\x00") +
		"\x03" + sized("\x03\x01\x01\x02") + // functions
		"\x05" + sized("\x01\x00\x01") + // a page of memory
		"\x07" + sized("\x04", sized("configure"), "\x00\x01", sized("decide"), "\x00\x02", sized("csiward_abi_v1"), "\x00\x03", sized("memory"), "\x02\x00") +
		"\x0a" + sized("\x03", sized("\x00\x41\x00\x41", string([]byte{byte(len(manifest))}), "\x10\x00\x0b"), sized("\x00\x0b"), sized("\x00\x0b")) +
		"\x0b" + sized("\x01\x00\x41\x00\x0b", sized(string(manifest))) +
		"\x00" + sized(sized("padding"), string(noise), "x")
}

// mounted writes the ConfigMaps out as kubelet does, and has the broker check it.
func mounted(t *testing.T, manifests string, seesMounts bool) broker.Outline {
	t.Helper()
	dir := t.TempDir()
	for _, configMap := range objects(t, manifests, "ConfigMap") {
		size := 0
		for name, text := range configMap.BinaryData {
			data, err := base64.StdEncoding.DecodeString(text)
			must(t, err)
			write(t, dir, name, string(data))
			size += len(data)
		}
		for name, text := range configMap.Data {
			write(t, dir, strings.Replace(name, "csiward.yaml", "config.yaml", 1), text)
			size += len(text)
		}
		if size > 1<<20 {
			t.Errorf("%s has %d bytes", configMap.Metadata.Name, size)
		}
	}
	c := broker.Config{File: filepath.Join(dir, "config.yaml"), Flags: broker.Flags{Endpoint: "/a/b", CSIAddress: "/a/c", SeesMounts: seesMounts}}
	outline, err := broker.LoadOutline(t.Context(), c)
	must(t, err)
	for _, p := range outline.Drivers[0].Policies {
		same(t, "why "+p.Name+" is missing", "", p.Missing)
	}
	return outline
}

func TestDefaultConfigsAreValid(t *testing.T) {
	node, _ := inject(t, fixture(t, "node.yaml"), deploy.Options{})
	mounted(t, node, true)
	mounted(t, node, false)
	controller, _ := inject(t, fixture(t, "controller.yaml"), deploy.Options{})
	same(t, "a controller's policies", "profile: auto", mounted(t, controller, false).Drivers[0].Policies[0].Name)
}

func TestModulesAreCarried(t *testing.T) {
	dir, first := t.TempDir(), module(t, 1)
	write(t, dir, "a/tenant.wasm", first)
	write(t, dir, "b/tenant.wasm", module(t, 2))
	write(t, dir, "zoné.wasm", first)
	file := write(t, dir, "node.yaml", "\ufeff"+strings.ReplaceAll(fmt.Sprintf(`drivers:
  handover: sticky
  Policies:
    - retry # stays
    - &pinned {WASM: a/tenant.wasm, sha256: "%x", settings: {id: 0123}}
    - wasm: %s
    - *pinned
    - wasm: zoné.wasm
`, sha256.Sum256([]byte(first)), filepath.Join(dir, "b/tenant.wasm")), "\n", "\r\n"))

	out, _ := roundTrip(t, fixture(t, "node.yaml"), deploy.Options{NodeConfig: file})
	outline := mounted(t, out, true)
	var names, files []string
	for _, p := range outline.Drivers[0].Policies {
		names, files = append(names, p.Name), append(files, p.Wasm)
	}
	same(t, "the policies", []string{"retry", "tenant", "tenant-2", "tenant-3", "zoné"}, names)
	if files[1] == files[2] || files[1] != files[3] {
		t.Errorf("two modules of one name are mixed up: %q", files)
	}
	contains(t, outline.Text, "# stays", "id: 0123", "sha256", "!"+dir)

	out, _ = inject(t, out, deploy.Options{NodeConfig: config(t, "policies: []")})
	contains(t, out, "!binaryData")
}

func TestModulesThatDoNotFit(t *testing.T) {
	node := fixture(t, "node.yaml")
	of := func(size int) deploy.Options {
		dir := t.TempDir()
		write(t, dir, "big.wasm", module(t, size))
		return deploy.Options{NodeConfig: write(t, dir, "node.yaml", "policies: [{wasm: big.wasm}]")}
	}
	_, notes := inject(t, node, of(180<<10))
	contains(t, notes, "!--server-side")
	_, notes = inject(t, node, of(200<<10))
	contains(t, notes, "--server-side")
	refused(t, node, of(5<<20), "hold 5 MiB", "COPY big.wasm /opt/csiward/big.wasm")
	refused(t, node, deploy.Options{NodeConfig: config(t, "policies: [{exec: lister}]")}, "go-plugin program", "exec: /opt/csiward/lister")

	const byImage = "policies: [{wasm: /opt/csiward/absent.wasm}, {exec: /opt/csiward/absent}]"
	refused(t, node, deploy.Options{NodeConfig: config(t, byImage)}, "give yours to --image")
	out, _ := inject(t, node, deploy.Options{NodeConfig: config(t, byImage), Image: "mine"})
	contains(t, only(t, out, "ConfigMap").Data["config.yaml"], "{wasm: /opt/csiward/absent.wasm,", "{exec: /opt/csiward/absent,")
	relative := "policies: [{wasm: " + strings.Repeat("../", 30) + "opt/csiward/absent.wasm}]"
	out, _ = inject(t, node, deploy.Options{NodeConfig: config(t, relative), Image: "mine"})
	contains(t, out, "/opt/csiward/absent.wasm", "!../")
}

func TestBadConfigs(t *testing.T) {
	node := fixture(t, "node.yaml")
	for why, text := range map[string]string{
		"the file is empty":      "",
		`did you mean "retry"`:   "policies: [retries]",
		"atempts":                "policies: [{use: retry, settings: {atempts: 2}}]",
		"absent.wasm":            "policies: [{wasm: absent.wasm}]",
		"sets stateDir":          "stateDir: /elsewhere",
		"sets httpEndpoint":      "httpEndpoint: 9000",
		"sets listen":            "drivers: [{listen: /csi/other.sock}]",
		"sets instances":         `drivers: [{instances: "/csi/d*.sock"}]`,
		"has register":           "drivers: [{register: {dir: /r, path: /k/p.sock}}]",
		"has adopt":              "{adopt: {}, policies: [retry]}",
		"install the chart":      "{adopt: {}, drivers: [{name: disk.example}]}",
		"a sidecar serves one":   "drivers: [{listen: /a/a, instances: /a/b}, {listen: /b/a, instances: /b/b}]",
		"policies[1].settings.x": "policies: [{wasm: /opt/csiward/absent.wasm}, {use: retry, settings: {x: 1}}]",
	} {
		t.Run(why, func(t *testing.T) { refused(t, node, deploy.Options{NodeConfig: config(t, text), Image: "mine"}, why) })
	}
	dir := t.TempDir()
	write(t, dir, "m.wasm", module(t, 0))
	refused(t, node, deploy.Options{NodeConfig: write(t, dir, "c.yaml", "policies: [{wasm: m.wasm, sha256: "+strings.Repeat("ab", 32)+"}]")}, "abab")

	needsMounts := config(t, "policies: [mountcheck]")
	inject(t, node, deploy.Options{NodeConfig: needsMounts})
	refused(t, replaced(t, node, "Bidirectional", "None"), deploy.Options{NodeConfig: needsMounts}, "need no mounts", "policies[0]")
	refused(t, fixture(t, "controller.yaml"), deploy.Options{ControllerConfig: needsMounts}, "seesMounts")
	refused(t, fixture(t, "controller.yaml"), deploy.Options{ControllerConfig: config(t, "drivers: [{seesMounts: true}]")}, "has seesMounts")
}

func TestRBACIsOnlyForWhatIsOn(t *testing.T) {
	const pods = "{[pods] [list watch]}"
	const events, volumes, attachments = "{[events] [create patch]}", "{[persistentvolumes] [list watch]}", "{[volumeattachments] [list watch]}"
	for _, c := range []struct {
		workload, kind, on string
		want               []string
	}{
		{"node.yaml", "DaemonSet", "", nil},
		{"node.yaml", "DaemonSet", "events: true", []string{events, pods}},
		{"node.yaml", "DaemonSet", "pods: true", []string{pods}},
		{"controller.yaml", "Deployment", "pods: true", nil},
		{"node.yaml", "DaemonSet", "volumes: true", []string{volumes}},
		{"controller.yaml", "Deployment", "events: false", nil},
		{"controller.yaml", "Deployment", "events: true", []string{events, volumes}},
		{"controller.yaml", "Deployment", "attachments: true", []string{volumes, attachments}},
	} {
		file := config(t, "kubernetes: {"+c.on+"}")
		out, _ := roundTrip(t, fixture(t, c.workload), deploy.Options{NodeConfig: file, ControllerConfig: file})
		var got []string
		for _, role := range objects(t, out, "ClusterRole") {
			for _, rule := range role.Rules {
				got = append(got, fmt.Sprint(rule))
			}
			same(t, "the subject", "[{disk storage}]", fmt.Sprint(only(t, out, "ClusterRoleBinding").Subjects))
		}
		same(t, c.workload+" "+c.on, c.want, got)
		hasToken := slices.ContainsFunc(only(t, out, c.kind).Spec.Template.Spec.Volumes, func(v volume) bool { return v.Projected != nil })
		same(t, c.on+" gives a token", c.want != nil, hasToken)
	}
}

func TestANodeWithAnAttacherFindsClaims(t *testing.T) {
	out, _ := inject(t, fixture(t, "node.yaml", "livenessprobe", "csi-attacher"), deploy.Options{NodeConfig: config(t, "kubernetes: {events: true}")})
	contains(t, fmt.Sprint(only(t, out, "ClusterRole").Rules), "persistentvolumes")
}

func TestRBACFollowsTheConfig(t *testing.T) {
	on, off := deploy.Options{NodeConfig: config(t, "kubernetes: {events: true}\n")}, deploy.Options{NodeConfig: config(t, "policies: []\n")}
	with, _ := inject(t, fixture(t, "node.yaml"), on)
	without, _ := inject(t, fixture(t, "node.yaml"), off)
	out, _ := inject(t, without, on)
	same(t, "switching on", with, out)
	out, notes := inject(t, with, off)
	same(t, "switching off", without, out)
	contains(t, notes, "clusterrole/csiward-daemonset-disk-node.storage")
}

func TestTheNamespaceOfTheBinding(t *testing.T) {
	in, o := fixture(t, "node.yaml", "  namespace: storage\n", ""), deploy.Options{NodeConfig: config(t, "kubernetes: {events: true}")}
	refused(t, in, o, "give --namespace")
	out, _ := roundTrip(t, in+"---\nkind: RoleBinding\nsubjects: [{kind: ServiceAccount, name: disk, namespace: bound}]\n", o)
	same(t, "from a binding", "bound", only(t, out, "ClusterRoleBinding").Subjects[0].Namespace)
	o.Namespace = "given"
	out, _ = roundTrip(t, in, o)
	same(t, "from the flag", "given", only(t, out, "ClusterRoleBinding").Subjects[0].Namespace)
	_, notes := inject(t, replaced(t, in, podSpec, ""), o)
	contains(t, notes, "default service account")
}

func TestPodKeysNeedPodInfo(t *testing.T) {
	o := deploy.Options{Image: "mine", NodeConfig: config(t, "policies: [{use: retry, match: {volumeContext: {csi.storage.k8s.io/pod.namespace: a}}}]")}
	for want, change := range map[string][]string{
		`CSIDriver "disk.example" lacks podInfoOnMount`: nil,
		"has no CSIDriver": {"kind: CSIDriver", "kind: Other"},
		"!warning":         {"false", "true\n---\nkind: CSIDriver\nmetadata: {name: other.example}"},
	} {
		_, notes := inject(t, fixture(t, "node.yaml", change...), o)
		contains(t, notes, want)
	}
	const namespace = `request.volume_context["csi.storage.k8s.io/pod.namespace"] == "a"`
	for _, c := range []struct{ variable, when string }{{"true", namespace}, {namespace, "variables.v"}} {
		o.NodeConfig = config(t, "policies: [{name: mine, variables: {v: '"+c.variable+"'}, rules: [{methods: [NodePublishVolume], when: '"+c.when+"', report: seen}]}]")
		_, notes := inject(t, fixture(t, "node.yaml"), o)
		contains(t, notes, "policy mine matches on pod keys, which kubelet will not send")
	}
	for key, want := range map[string]string{"pod.namespace": "!warning", "ephemeral": "lacks podInfoOnMount"} {
		o.NodeConfig = config(t, "{kubernetes: {pods: true}, policies: [{use: retry, match: {volumeContext: {csi.storage.k8s.io/"+key+": a}}}]}")
		_, notes := inject(t, fixture(t, "node.yaml"), o)
		contains(t, notes, want)
	}
}
