package deploy_test

import (
	"slices"
	"testing"

	"github.com/csiward/csiward/deploy"
)

func TestAttachmentsGetsTheAttachersTokenAndNoFurtherRights(t *testing.T) {
	for _, c := range []struct {
		workload, kind, policy string
		token                  bool
	}{
		{"controller.yaml", "Deployment", "attachments", true},
		{"controller.yaml", "Deployment", "{use: attachments, mode: off}", false},
		{"node.yaml", "DaemonSet", "attachments", false},
	} {
		file := config(t, "policies: ["+c.policy+"]")
		out, _ := roundTrip(t, fixture(t, c.workload), deploy.Options{NodeConfig: file, ControllerConfig: file})
		hasToken := slices.ContainsFunc(only(t, out, c.kind).Spec.Template.Spec.Volumes, func(v volume) bool { return v.Projected != nil })
		same(t, c.workload+" with "+c.policy+" has a token", c.token, hasToken)
		same(t, "the ClusterRoles", 0, len(objects(t, out, "ClusterRole")))
	}
}
