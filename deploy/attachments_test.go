package deploy_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
)

func TestAttachmentsGetsATokenAndTheRightThatIsMissing(t *testing.T) {
	const rbac = `---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: provisioner}
rules: [{apiGroups: [""], resources: [events], verbs: [list, watch, create]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: provisioner}
roleRef: {kind: ClusterRole, name: provisioner}
subjects: [{kind: ServiceAccount, name: disk, namespace: storage}]
`
	const auto = "{profile: auto}"
	named := func(driver string) string {
		return "---\napiVersion: storage.k8s.io/v1\nkind: CSIDriver\nmetadata: {name: " + driver + "}\n"
	}
	controller := fixture(t, "controller.yaml")
	type gets struct{ Token, Rule bool }
	for name, c := range map[string]struct {
		in, policy string
		want       gets
	}{
		"by name":                      {controller, "attachments", gets{true, true}},
		"off":                          {controller, "{use: attachments, mode: off}", gets{}},
		"a node":                       {fixture(t, "node.yaml"), "attachments", gets{}},
		"a profile that has it":        {controller + named("ebs.csi.aws.com"), auto, gets{true, true}},
		"which is named":               {controller + named("disk.example"), "{profile: aws-ebs}", gets{true, true}},
		"which observes":               {controller, "{profile: auto, mode: observe}", gets{}},
		"which enforces somewhere":     {controller, "{profile: auto, enforceOn: {percent: 5}}", gets{true, true}},
		"which has it off":             {controller, auto + ", {use: attachments, mode: off}", gets{}},
		"a profile that lacks it":      {controller + named("pd.csi.storage.gke.io"), auto, gets{}},
		"a driver that may be any":     {controller, auto, gets{true, true}},
		"no attacher":                  {replaced(t, controller, "csi-attacher:4", "csi-resizer:1"), auto, gets{}},
		"the account has the right":    {controller + rbac, auto, gets{Token: true}},
		"only half of it":              {controller + replaced(t, rbac, "watch, ", ""), auto, gets{true, true}},
		"another account has it":       {controller + replaced(t, rbac, "namespace: storage", "namespace: other"), auto, gets{true, true}},
		"no namespace for the binding": {replaced(t, controller, "    namespace: storage\n", ""), auto, gets{Token: true}},
	} {
		t.Run(name, func(t *testing.T) {
			file := config(t, "policies: ["+c.policy+"]")
			out, _ := roundTrip(t, c.in, deploy.Options{NodeConfig: file, ControllerConfig: file})
			volumes := slices.Concat(objects(t, out, "Deployment"), objects(t, out, "DaemonSet"))[0].Spec.Template.Spec.Volumes
			same(t, "what it gets", c.want, gets{
				slices.ContainsFunc(volumes, func(v volume) bool { return v.Projected != nil }),
				strings.Contains(strings.Join(strings.Fields(out), " "), "resources: - events verbs: - list - watch ---"),
			})
			contains(t, out, "!persistentvolumes", "!volumeattachments")
		})
	}
}
