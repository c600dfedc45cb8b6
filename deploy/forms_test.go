package deploy_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/deploy"
)

func TestFilesAsTheyAreSaved(t *testing.T) {
	lineEnd := func(end string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, "\n", end) }
	}
	for name, save := range map[string]func(string) string{
		"CRLF":                lineEnd("\r\n"),
		"CR":                  lineEnd("\r"),
		"a byte order mark":   func(s string) string { return "\ufeff" + s },
		"no final line break": func(s string) string { return strings.TrimSuffix(s, "\n") },
		"a directive":         func(s string) string { return "%YAML 1.2\n---\n# empty\n---\n" + s + "...\n" },
		"UTF-16": func(s string) string {
			data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+lineEnd("\r\n")(s))))
			return string(data)
		},
		"text that is not ASCII": func(s string) string { return strings.ReplaceAll(s, "{app: disk-node}", `{app: "дï💾"}`) },
	} {
		t.Run(name, func(t *testing.T) {
			out, _ := roundTrip(t, save(fixture(t, "node.yaml")), deploy.Options{Version: "v1.2.3"})
			same(t, "the output", save(fixture(t, "node.injected.yaml")), out)
		})
	}
}

func TestEmptyAnnotationsComeBack(t *testing.T) {
	for _, written := range []string{"", " {}", " null", " ~", " # none"} {
		out, _ := roundTrip(t, fixture(t, "node.yaml", "  namespace: storage\n", "  annotations:"+written+"\n  namespace: storage\n"), deploy.Options{})
		contains(t, only(t, out, "DaemonSet").Metadata.Annotations["csiward/injected"], `"role":"node"`)
	}
}

func TestAnchors(t *testing.T) {
	in := fixture(t, "anchors.yaml")
	out, _ := inject(t, in, deploy.Options{})
	got := map[string]string{}
	for _, c := range only(t, out, "StatefulSet").Spec.Template.Spec.Containers[:4] {
		if got[c.Name] = c.Args[len(c.Args)-1]; len(c.Env) > 0 {
			got[c.Name] = c.Env[0].Value
		}
	}
	same(t, "the sockets", map[string]string{"provision": "/csi/csiward.sock", "resize": "/csi/csiward.sock", "probe": "/csi/csi.sock", "disk": "/csi/csi.sock"}, got)
	contains(t, out, "# anchored", "- <<: *caller\n          name: resize\n          image: csi-resizer\n        - ", "stdin: no\n")
	same(t, "removing", meaning(t, in), meaning(t, remove(t, out)))
}

// The forms in which a cluster or another tool hands manifests on: with sorted
// keys, no comments, and perhaps defaults filled in.
func TestReencodedManifests(t *testing.T) {
	list := func(items []any) any { return map[string]any{"apiVersion": "v1", "kind": "List", "items": items} }
	text := func(data []byte, err error) string { must(t, err); return string(data) }
	for name, encode := range map[string]func([]any) string{
		"a List":          func(items []any) string { return text(yaml.Marshal(list(items))) },
		"JSON":            func(items []any) string { return text(json.MarshalIndent(list(items), "", "\t")) + "\n" },
		"JSON, one line":  func(items []any) string { return text(json.Marshal(list(items))) },
		"YAML flow style": func(items []any) string { return "--- " + text(json.Marshal(list(items))) + " # flow\n" },
	} {
		t.Run(name, func(t *testing.T) {
			original, injected := encode(meaning(t, fixture(t, "node.yaml"))), encode(meaning(t, fixture(t, "node.injected.yaml")))
			out, _ := roundTrip(t, original, deploy.Options{Version: "v1.2.3"})
			same(t, "injecting", meaning(t, injected), meaning(t, out))
			same(t, "removing", original, remove(t, injected))

			defaults := []string{"optional: true", "optional: true\n            defaultMode: 420", "fieldPath: spec", "apiVersion: v1\n                  fieldPath: spec"}
			live := encode(meaning(t, fixture(t, "node.injected.yaml", defaults...))[2:])
			again, _ := inject(t, live, deploy.Options{})
			same(t, "injecting into the workload alone", live, again)
			same(t, "removing from it", encode(meaning(t, fixture(t, "node.yaml"))[1:]), remove(t, live))
		})
	}
}

func TestJSONObjectsStayAStream(t *testing.T) {
	data, err := json.MarshalIndent(meaning(t, fixture(t, "node.yaml"))[1], "", "  ")
	must(t, err)
	out, _ := roundTrip(t, replaced(t, string(data), "disk:3", `disk\/\ud83d\udcbe`)+"\n", deploy.Options{})
	var kinds []string
	for decoder := json.NewDecoder(strings.NewReader(out)); decoder.More(); {
		var o struct{ Kind string }
		must(t, decoder.Decode(&o))
		kinds = append(kinds, o.Kind)
	}
	same(t, "the objects", []string{"ConfigMap", "DaemonSet"}, kinds)
}

func TestResourceList(t *testing.T) {
	items, err := json.Marshal(meaning(t, fixture(t, "node.yaml")))
	must(t, err)
	with := func(settings string) string {
		return fmt.Sprintf("kind: ResourceList\nitems: %s\nfunctionConfig: {%s}\n", items, settings)
	}
	out, _ := inject(t, with(`data: {image: mine, httpPort: "9000", nodeConfig: `+config(t, "policies: [retry]")+"}"), deploy.Options{})
	sidecar := only(t, out, "DaemonSet").Spec.Template.Spec.Containers[3]
	contains(t, fmt.Sprint(sidecar), "mine", ":9000")
	same(t, "the config", "policies: [retry]", only(t, out, "ConfigMap").Data["config.yaml"])

	out, _, _ = strings.Cut(out, "functionConfig")
	out, _ = inject(t, out+"functionConfig: {spec: {remove: true, onDelete: false}}\n", deploy.Options{})
	same(t, "removing", with("spec: {remove: true, onDelete: false}"), out)
	refused(t, with("spec: {imgae: x}"), deploy.Options{}, `"imgae" is not a setting`)
	refused(t, with("spec: {httpPort: web}"), deploy.Options{}, "write a port")
}

func TestBadInput(t *testing.T) {
	bomb := "kind: A\nl0: &l0 [x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("l%d: &l%d [*l%d, *l%d]\n", i+1, i+1, i, i)
	}
	for why, in := range map[string]string{
		"no Kubernetes object":                    "",
		"line 1: this is a Markdown code fence":   "```yaml\n" + fixture(t, "node.yaml") + "```\n",
		"line 2: the line holds a no-break space": "kind: A\nmetadata:\u00a0\n  name: b\n",
		"line 52: a tab is used":                  fixture(t, "node.yaml") + "---\nkind: A\n\tname: b\n",
		"not text":                                "kind: \xff",
		"over 16 MiB":                             strings.Repeat("#", 16<<20+1),
		"lines, keys and":                         "kind: [" + strings.Repeat("1,", 1<<20) + "]",
		"aliases repeat":                          bomb,
		"its own anchor":                          "kind: &a [*a]",
		"levels deep":                             "kind: " + strings.Repeat("[", 300) + strings.Repeat("]", 300),
	} {
		t.Run(why, func(t *testing.T) { refused(t, in, deploy.Options{}, why) })
	}
}

func TestNamesStayTextInNotes(t *testing.T) {
	out, notes := inject(t, fixture(t, "node.yaml", "name: disk-node", `name: "a\e[2J; rm $HOME\nb"`), deploy.Options{})
	_, commands := inject(t, out, deploy.Options{Remove: true})
	contains(t, notes+commands, "!\x1b", "configmap/csiward-daemonset-a__2j__rm__home_b ")
}

func FuzzInject(f *testing.F) {
	for _, name := range []string{"node.yaml", "controller.yaml", "anchors.yaml"} {
		f.Add(fixture(f, name))
	}
	f.Add(`{"kind":"Deployment","metadata":{"name":"a"},"spec":{"template":{"spec":{"volumes":[{"name":"s"}],"containers":[` +
		`{"name":"d","volumeMounts":[{"name":"s","mountPath":"/"}]},{"name":"attacher","args":["-csi-address","/s"],"volumeMounts":[{"name":"s","mountPath":"/"}]}]}}}}`)
	f.Fuzz(func(t *testing.T, in string) {
		first, _, err := deploy.Inject(t.Context(), strings.NewReader(in), released(deploy.Options{}))
		if err != nil || strings.Contains(in, "csiward") {
			return
		}
		twice, _ := inject(t, string(first), deploy.Options{})
		same(t, "injecting again", string(first), twice)
		if before, err := documents[any](in); err == nil && !strings.Contains(strings.ToLower(in), ".nan") {
			if back := remove(t, twice); back != in {
				same(t, "removing", before, meaning(t, back))
			}
		}
	})
}
