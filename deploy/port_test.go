package deploy_test

import (
	"testing"

	"github.com/csiward/csiward/deploy"
)

func TestOnTheHostsNetworkAnAnnotationHasThePort(t *testing.T) {
	const labels = "      labels: {app: disk-node}\n"
	for _, annotations := range []string{"", "      annotations: {}\n", "      annotations:\n", "      annotations:\n        a: b\n"} {
		in := fixture(t, "node.yaml", append(inPod("hostNetwork: true"), labels, labels+annotations)...)
		out, _ := roundTrip(t, in, deploy.Options{HTTPPort: new(9811)})
		for port, want := range map[int]string{9811: "9811", 9812: "9812", 0: ""} {
			changed, _ := inject(t, out, deploy.Options{HTTPPort: &port})
			same(t, "the annotation", want, only(t, changed, "DaemonSet").Spec.Template.Metadata.Annotations["csiward/http-port"])
			same(t, "removing", meaning(t, in), meaning(t, remove(t, changed)))
		}
	}
}
