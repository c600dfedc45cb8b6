package deploy_test

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/deploy"
	"github.com/csiward/csiward/policies/profiles"
)

func onDelete(t *testing.T, manifests string) bool {
	t.Helper()
	return only(t, manifests, "DaemonSet").Spec.UpdateStrategy.Type == "OnDelete"
}

var (
	withDev     = []string{"      # The end.\n", "        - {name: dev, hostPath: {path: /dev/}}\n"}
	noCSIDriver = []string{"kind: CSIDriver", "kind: Other"}
	isEBS       = []string{"disk.example", "ebs.csi.aws.com"}
)

func TestADriverThatMayUseFUSEIsNotRestarted(t *testing.T) {
	for name, c := range map[string]struct {
		change []string
		// why is empty for a driver that keeps its strategy.
		why string
	}{
		"nothing is known":                  {nil, "nothing shows"},
		"a FUSE profile":                    {slices.Concat(withDev, []string{"disk.example", "rook.cephfs.csi.ceph.com"}), "its profile says"},
		"a FUSE profile, by a flag":         {[]string{`"--endpoint=`, `"--drivername=csi-rclone", "--endpoint=`}, "its profile says"},
		"/dev/fuse beside a disk's profile": {slices.Concat(isEBS, withDev, []string{"/dev/}", "/dev/fuse}"}), "names FUSE"},
		"a device plugin":                   {inRegistrar("resources: {limits: {example.com/fuse: 1}}"), "names FUSE"},
		"a disk's profile":                  {slices.Concat(isEBS, noCSIDriver), ""},
		"a share's, by its CSIDriver":       {[]string{"name: disk.example", "name: nfs.csi.k8s.io", "disk.example", "csi-nfsplugin"}, ""},
		"another driver's CSIDriver":        {[]string{"name: disk.example", "name: nfs.csi.k8s.io"}, "has no CSIDriver"},
		"it attaches, and has /dev":         {withDev, ""},
		"/dev alone":                        {slices.Concat(withDev, noCSIDriver), "has no CSIDriver"},
		"/dev, and no attach":               {slices.Concat(withDev, []string{"podInfoOnMount", "attachRequired"}), "nothing shows"},
		"both, and a filesystem's name":     {slices.Concat(withDev, []string{"disk:3", "seaweedfs:3"}), "nothing shows"},
		"it cannot mount":                   {[]string{privileged, "{}", ", mountPropagation: Bidirectional", ""}, ""},
		"it may mount through nsenter":      {[]string{", mountPropagation: Bidirectional", ""}, "nothing shows"},
	} {
		t.Run(name, func(t *testing.T) {
			out, notes := roundTrip(t, fixture(t, "node.yaml", c.change...), deploy.Options{})
			same(t, "OnDelete", c.why != "", onDelete(t, out))
			if c.why != "" {
				contains(t, notes, c.why, "kubectl drain NODE", "kubectl delete pod --selector app=disk-node --field-selector spec.nodeName=NODE --namespace storage")
			}
			// What a cluster gives back has no CSIDriver.
			_, running, _ := strings.Cut(out, "---\n")
			later, _ := inject(t, running, deploy.Options{Image: "newer"})
			same(t, "OnDelete after an upgrade", c.why != "", onDelete(t, later))
		})
	}
}

func TestEveryDriverThatTheTestsRunOnFUSEIsKnownForIt(t *testing.T) {
	var imitated map[string]struct{ Habits []string }
	must(t, yaml.Unmarshal([]byte(fixture(t, "../../policies/profiles/testdata/drivers.yaml")), &imitated))
	for name, driver := range imitated {
		text, err := fs.ReadFile(profiles.Files(), name+".yaml")
		must(t, err)
		if slices.Contains(driver.Habits, "fuse") || strings.Contains(string(text), "FUSE") {
			contains(t, string(text), "\nfuse: true\n")
		}
	}
}

func TestTheConfigCanSayThatADriverUsesFUSE(t *testing.T) {
	dir, disk := t.TempDir(), fixture(t, "node.yaml", withDev...)
	write(t, dir, "own.yaml", "{title: Own, drivers: [disk.example], fuse: true}")
	for _, text := range []string{"{profiles: [own.yaml], policies: [{profile: auto}]}", "policies: [{profile: juicefs}]"} {
		guessed, _ := inject(t, disk, deploy.Options{})
		asked, _ := inject(t, disk, deploy.Options{OnDelete: new(false)})
		for in, want := range map[string]bool{disk: true, guessed: true, asked: false} {
			out, _ := inject(t, in, deploy.Options{NodeConfig: write(t, dir, "c.yaml", text)})
			same(t, text, want, onDelete(t, out))
		}
	}
}

func TestTheStrategyComesBackAsItWasWritten(t *testing.T) {
	const selector = "  selector:\n"
	for _, kind := range []string{"DaemonSet", "StatefulSet"} {
		for _, written := range []string{"", " {}", " ~", " {type: OnDelete}", " {type: RollingUpdate} # ours", "\n    rollingUpdate: {maxUnavailable: 10%}\n    type: RollingUpdate"} {
			in := fixture(t, "node.yaml", "DaemonSet", kind, selector, "  updateStrategy:"+written+"\n"+selector)
			out, _ := inject(t, in, deploy.Options{})
			same(t, kind+written, "OnDelete", only(t, out, kind).Spec.UpdateStrategy.Type)
			if kind == "DaemonSet" {
				same(t, "removing", in, remove(t, out))
			} else if same(t, "removing", meaning(t, in), meaning(t, remove(t, out))); written != " {type: OnDelete}" {
				contains(t, out, "rollingUpdate", "null")
			}
		}
	}
}

func TestTheOperatorDecidesOnTheStrategy(t *testing.T) {
	node, injected := fixture(t, "node.yaml"), fixture(t, "node.injected.yaml")
	rolling, _ := roundTrip(t, node, deploy.Options{OnDelete: new(false)})
	later, _ := inject(t, injected, deploy.Options{OnDelete: new(false)})
	same(t, "deciding later", rolling, later)
	later, _ = inject(t, rolling, deploy.Options{Image: "newer"})
	same(t, "after an upgrade", false, onDelete(t, later))
	later, _ = inject(t, rolling, deploy.Options{OnDelete: new(true)})
	same(t, "deciding anew", injected, later)

	out, _ := roundTrip(t, fixture(t, "node.yaml", isEBS...)+fixture(t, "controller.yaml"), deploy.Options{OnDelete: new(true)})
	same(t, "the strategies", 1, strings.Count(out, "OnDelete"))
	out, _ = inject(t, fmt.Sprintf("kind: ResourceList\nfunctionConfig: {spec: {onDelete: false}}\n---\n%s", node), deploy.Options{})
	same(t, "under Kustomize", false, onDelete(t, out))

	deployment := replaced(t, node, "DaemonSet", "Deployment")
	refused(t, deployment, deploy.Options{}, "a Deployment has no OnDelete", "--on-delete=false")
	roundTrip(t, deployment, deploy.Options{OnDelete: new(false)})
}

func TestRemovingTakesTwoStepsToKeepTheMounts(t *testing.T) {
	injected := fixture(t, "node.injected.yaml")
	first, notes := inject(t, injected, deploy.Options{Remove: true})
	contains(t, first+notes, "type: OnDelete", "kubectl drain NODE", "--on-delete=false", "!warning", "!csiward.sock")
	last := remove(t, injected)
	contains(t, last, "!OnDelete")
	rolling, _ := inject(t, injected, deploy.Options{OnDelete: new(false)})
	out, _ := inject(t, rolling, deploy.Options{Remove: true})
	same(t, "one that rolls", last, out)
	out, _ = inject(t, rolling, deploy.Options{Remove: true, OnDelete: new(true)})
	same(t, "one that rolls, with --on-delete", true, onDelete(t, out))
	same(t, "the pod of both steps", only(t, first, "DaemonSet").Spec.Template, only(t, last, "DaemonSet").Spec.Template)
	same(t, "a strategy that was set since", "Other", only(t, remove(t, replaced(t, injected, "OnDelete", "Other")), "DaemonSet").Spec.UpdateStrategy.Type)
}

func TestNoCommandDeletesMorePodsThanTheDrivers(t *testing.T) {
	for _, selector := range []string{"matchLabels: {}", "matchLabels: {a: b}\n    matchExpressions: [{key: c, operator: Exists}]"} {
		_, notes := inject(t, fixture(t, "node.yaml", "matchLabels: {app: disk-node}", selector), deploy.Options{})
		contains(t, notes, "kubectl delete pod POD --namespace")
	}
}

func TestAnEarlierReleasesSidecarGetsTheDefaultsOnlyWhenItRestarts(t *testing.T) {
	change := slices.Concat(inPod("hostNetwork: true"), inRegistrar("resources: {limits: {memory: 100Mi}}"))
	earlier := fixture(t, "node.injected-v1.yaml", append(change, "            - --http-endpoint=:9810\n", "",
		"          ports:\n            - name: csiward-http\n              containerPort: 9810\n", "")...)
	for _, o := range []deploy.Options{{}, {NodeConfig: config(t, "policies: [retry]")}} {
		out, _ := inject(t, earlier, o)
		same(t, "the workload", only(t, earlier, "DaemonSet"), only(t, out, "DaemonSet"))
	}
	out, _ := inject(t, earlier, deploy.Options{Image: "newer"})
	contains(t, out, "type: OnDelete", "--http-endpoint=:64475", "memory: 128Mi")
	same(t, "removing", fixture(t, "node.yaml", change...), remove(t, out))
	out, _ = inject(t, earlier, deploy.Options{Image: "newer", HTTPPort: new(0)})
	out, _ = inject(t, out, deploy.Options{Image: "newest"})
	contains(t, out, "!--http-endpoint")
}
