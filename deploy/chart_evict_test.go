//go:build cluster

package deploy_test

import (
	"os"
	"strings"
	"testing"
)

func TestTheChartGivesRightsOnPodsOnlyWhereNeeded(t *testing.T) {
	helm := tool(t, "helm3", "helm", "kubernetes-helm=3.19.0")
	for values, want := range podRights() {
		out := run(t, ".", []string{"KUBECONFIG=" + os.DevNull}, helm, "template", "./chart", "--set=driverName=disk.example", "--values="+config(t, values))
		noToken := strings.Contains(out, "automountServiceAccountToken: false")
		if strings.Contains(out, "resources: [pods]") != want.list || !allOrNone(out, want.evict) || want.list && noToken {
			t.Errorf("%s: want %+v, got:\n%s", values, want, out)
		}
	}
}
