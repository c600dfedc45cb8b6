//go:build cluster

package deploy_test

import (
	"os"
	"strings"
	"testing"
)

func TestTheChartMountsDevOnlyForADeviceKey(t *testing.T) {
	helm := tool(t, "helm3", "helm", "kubernetes-helm=3.19.0")
	for policies, want := range map[string]bool{
		`[{"profile": "auto"}, "diskcheck"]`:                                       false,
		`[{"use": "diskcheck", "settings": {"deviceKey": ""}}]`:                    false,
		`[{"use": "diskcheck", "mode": "off", "settings": {"deviceKey": "path"}}]`: false,
		`[{"wasm": "own.wasm", "settings": {"deviceKey": "path"}}]`:                false,
		`[{"use": "diskcheck", "settings": {"deviceKey": "path"}}]`:                true,
		`["retry", {"use": "diskcheck", "settings": {"device_key": "path"}}]`:      true,
	} {
		out := run(t, ".", []string{"KUBECONFIG=" + os.DevNull}, helm, "template", "./chart", "--set=driverName=disk.example", "--set-json=policies="+policies)
		if strings.Contains(out, "mountPath: /dev,") != want || strings.Contains(out, "path: /dev,") != want ||
			strings.Contains(out, "terminationMessagePath: /termination-log") != want {
			t.Errorf("%s: want /dev: %t, got:\n%s", policies, want, out)
		}
	}
}
