//go:build cluster

package deploy_test

import (
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
)

// The broker finds a renamed ConfigMap through its Role, so Kustomize has to rename it there too.
func TestHelmAndKustomizeKeepTheRightsToNotes(t *testing.T) {
	dir := t.TempDir()
	account := "{apiVersion: v1, kind: ServiceAccount, metadata: {name: disk, namespace: storage}}\n"
	out, _ := inject(t, account+fixture(t, "controller.yaml"), deploy.Options{ControllerConfig: noting(t)})
	write(t, dir, "driver.yaml", out)
	write(t, dir, "kustomization.yaml", "{resources: [driver.yaml], namePrefix: prod-, namespace: other}")
	out = run(t, dir, nil, tool(t, "kustomize", "kustomize", "kustomize=5.8.1"), "build")
	contains(t, strings.Join(strings.Fields(out), " "), "resourceNames: - prod-"+notesName, "kind: Role name: prod-"+notesName, "!namespace: storage")
	same(t, "the account", "prod-disk", only(t, out, "RoleBinding").Subjects[0].Name)
}
