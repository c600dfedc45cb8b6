package deploy_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
)

func TestModulesInARegistryStayOutOfTheConfigMap(t *testing.T) {
	locked := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer locked.Close()
	reference := "oci://" + locked.Listener.Addr().String() + "/team/quota@sha256:" + strings.Repeat("a", 64)
	out, notes := roundTrip(t, fixture(t, "node.yaml"), deploy.Options{NodeConfig: config(t, "policies: [{wasm: '"+reference+"'}]\n"), PullSecret: "first"})
	configMap := only(t, out, "ConfigMap")
	same(t, "the modules in the ConfigMap", 0, len(configMap.BinaryData))
	contains(t, configMap.Data["config.yaml"], reference)
	contains(t, notes, "cannot pull", "its settings are not checked")
	contains(t, out, "secretName: first", "name: DOCKER_CONFIG", "!.dockerconfigjson")

	changed, _ := inject(t, out, deploy.Options{PullSecret: "second"})
	same(t, "the manifests with another Secret", strings.Replace(out, "secretName: first", "secretName: second", 1), changed)
	refused(t, out, deploy.Options{PullSecret: "a: b"}, "not a Secret's name")
}
