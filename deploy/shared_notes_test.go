package deploy_test

import (
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
	"github.com/csiward/csiward/plugins/policy"
)

const notesName = "csiward-deployment-disk-controller.notes"

// noting is a config whose module keeps notes about creates.
func noting(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	write(t, dir, "quota.wasm", moduleWith(t, 0, &policy.Hook{Methods: []string{policy.CreateVolume}, Before: true, Facts: []policy.Fact{policy.Fact_SHARED_NOTES}}))
	return write(t, dir, "controller.yaml", "policies: [{wasm: quota.wasm}]")
}

func TestAControllersNotesGetAConfigMap(t *testing.T) {
	plain, o := fixture(t, "controller.yaml"), deploy.Options{ControllerConfig: noting(t)}
	out, _ := roundTrip(t, plain, o)
	configMap := objects(t, out, "ConfigMap")[1]
	same(t, "the ConfigMap", "storage/"+notesName, configMap.Metadata.Namespace+"/"+configMap.Metadata.Name)
	same(t, "its keys", 0, len(configMap.Data)+len(configMap.BinaryData))
	same(t, "the rights", []string{"get", "patch"}, only(t, out, "Role").Rules[0].Verbs)
	same(t, "their holder", "disk", only(t, out, "RoleBinding").Subjects[0].Name)
	contains(t, strings.Join(strings.Fields(out), " "), "resourceNames: - "+notesName, "CSIWARD_NOTES_CONFIGMAP value: "+notesName, "serviceAccountToken", "!ClusterRole")

	const command = "rolebinding/" + notesName + " role/" + notesName + " configmap/" + notesName + " --namespace storage"
	_, notes := inject(t, out, deploy.Options{Remove: true})
	contains(t, notes, command)
	without, notes := inject(t, out, deploy.Options{ControllerConfig: config(t, "policies: [{profile: auto, mode: observe}]")})
	contains(t, notes, command)
	contains(t, without, "!.notes", "!serviceAccountToken")

	// A Role needs no namespace, and neither do a node's notes need a Role.
	roundTrip(t, replaced(t, plain, "    namespace: storage\n", ""), o)
	out, _ = inject(t, fixture(t, "node.yaml"), deploy.Options{NodeConfig: o.ControllerConfig})
	contains(t, out, "!.notes")

	out, _ = inject(t, fixture(t, "controller.injected.yaml"), o)
	only(t, out, "Role")
	contains(t, remove(t, out), "!csiward")
}

func TestInjectingWhatAClusterHasKeepsItsNotes(t *testing.T) {
	o := deploy.Options{ControllerConfig: noting(t)}
	out, _ := inject(t, fixture(t, "controller.yaml"), o)
	workload := out[strings.LastIndex(out, "---\n"):]
	written := `{apiVersion: v1, kind: ConfigMap, binaryData: {disk: c3RhbGU=},
  metadata: {name: ` + notesName + `, namespace: storage, annotations: {csiward/workload: ` + notesName + `, csiward/notes: x}}}` + "\n"
	for _, again := range []deploy.Options{o, {}} {
		out, notes := inject(t, written+workload, again)
		contains(t, out, "!c3RhbGU=", "!csiward/notes")
		contains(t, notes, "is left out")
	}

	renamed := replaced(t, workload, "name: csiward-deployment-disk-controller\n", "name: prod-csiward-deployment-disk-controller\n")
	out, _ = inject(t, renamed, o)
	same(t, "the ConfigMap under a prefix", "prod-"+notesName, objects(t, out, "ConfigMap")[1].Metadata.Name)
}

func TestASidecarThatLacksPartsGetsThem(t *testing.T) {
	const bare = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: n, namespace: s, annotations:
  {csiward/injected: '{"version":1,"id":"x","role":"node","socket":"csi.sock","front":"csiward.sock"}'}},
  spec: {template: {spec: {VOLUMES containers: [{name: csiward, args: [--sees-mounts]}]}}}}`
	o := deploy.Options{PullSecret: "login", HTTPPort: new(1), NodeConfig: config(t, "policies: [{use: diskcheck, settings: {deviceKey: path}}]")}
	for _, volumes := range []string{"", "volumes: null,", "volumes: {},", "volumes: [{name: csiward-pull-secret}],"} {
		out, _ := inject(t, replaced(t, bare, "VOLUMES", volumes), o)
		same(t, "the volumes", 2, len(only(t, out, "DaemonSet").Spec.Template.Spec.Volumes))
		contains(t, out, "login", "DOCKER_CONFIG", "/etc/csiward-pull-secret", "csiward-dev")
	}
}

func TestAPullSecretIsMountedWhole(t *testing.T) {
	whole, _ := inject(t, fixture(t, "node.yaml"), deploy.Options{Image: "mine", PullSecret: "login"})
	const name = "secretName: login\n"
	oneKey := replaced(t, whole, name, name+"            items: [{key: .dockerconfigjson, path: config.json}]\n")
	out, _ := inject(t, oneKey, deploy.Options{})
	same(t, "under the same image", oneKey, out)
	for _, o := range []deploy.Options{{Image: "mine"}, {PullSecret: "login"}} {
		out, _ = inject(t, oneKey, o)
		same(t, "injected again", meaning(t, whole), meaning(t, out))
	}
}
