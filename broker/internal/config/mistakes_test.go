package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/config"
)

// mistake is one change to the full config, and a part of its one problem.
type mistake struct{ from, to, want string }

// shapeMistakes are those that the schema finds too.
func shapeMistakes() []mistake {
	return []mistake{
		{"version: 1", "version: 2", `c.yaml:1: version: "2" is not a version that this release reads; write version: 1`},
		{"version: 1", "version:", ":1: version: is empty"},
		{"version: 1", "apiVersion: v1", ":1: apiVersion: this is a Kubernetes manifest"},
		{"stateDir:", "stateDri:", `:2: stateDri: unknown key "stateDri"; did you mean "stateDir"?`},
		{"/var/lib/ward", `""`, `:2: stateDir: "" is empty`},
		{`":9810"`, "http://localhost:9810", `:3: httpEndpoint: "http://localhost:9810" is not a host and a port`},
		{`":9810"`, "98100", "is not a host and a port"},
		{"bypass: true", "bypass: maybe", `:4: bypass: "maybe" is not a boolean`},
		{"bypass: true", "seesMounts: true", `:4: seesMounts: unknown key "seesMounts" here; move it into an entry of drivers`},
		{"bypass: true", "policies: [retry]", ":4: policies: stands beside drivers"},
		{"unix:///csi/csiward.sock", "tcp://127.0.0.1:10000", `:7: drivers[0].listen: "tcp://127.0.0.1:10000" is not a Unix socket`},
		{"unix:///csi/csiward.sock", "127.0.0.1:10000", "is not a Unix socket"},
		{"unix:///csi/csiward.sock", `"@csi"`, "is an abstract socket"},
		{"instances: /efs/csi.sock", "instances: []", ":39: drivers[1].instances: is empty"},
		{"45s", "45", `:10: drivers[0].waitForDriver: "45" is not a duration`},
		{"sticky", "", ":11: drivers[0].handover: is empty"},
		{"sticky", "oldest", `unknown handover "oldest"; use one of newest, sticky`},
		{"      dir: /registration\n", "", ":12: drivers[0].register: dir is missing"},
		{"path: /var/lib/kubelet", "# ", ":12: drivers[0].register: path is missing"},
		{"events: true", "events: pods", ":15: drivers[0].kubernetes.events: "},
		{"volumes: true", "volume: true", `did you mean "volumes"?`},
		{"bypass: true", "events: true", `unknown key "events" here; move it under kubernetes`},
		{"bypass: true", "kubernetes: {events: true}", ":4: kubernetes: stands beside drivers"},
		{"use: retry", "use: retries", `:17: drivers[0].policies[0].use: unknown built-in "retries"; did you mean "retry"?`},
		{"use: retry", "use: retry.wasm", "name a module's file with wasm or exec"},
		{"use: retry", "name: retry", ":17: drivers[0].policies[0]: names no policy"},
		{"- exec: /opt/backend-plugin", "-", ":37: drivers[0].policies[4]: names no policy"},
		{"mode: observe", "wasm: a.wasm", ":20: drivers[0].policies[1].wasm: stands beside use"},
		{"mode: observe", "attempts: 4", "or indent it under settings"},
		{"mode: observe", "methods: [Probe]", "move it under match"},
		{"mode: observe", "mode: true", `unknown mode "true"; use one of enforce, observe, off`},
		{"mode: observe", "mode:", ":20: drivers[0].policies[1].mode: is empty"},
		{"mode: observe", "settings: [force]", "settings: is a list, not a mapping"},
		{"mode: observe", "timeout: 1s", "timeout: applies only to a policy with wasm or exec"},
		{"mode: observe", "sha256: " + strings.Repeat("a", 64), "sha256: applies only to a policy with wasm or exec"},
		{"mode: observe", "name: " + strings.Repeat("é", 64), "63"},
		{"wasm: tenant", "exec: tenant", ":35: drivers[0].policies[3].memory: applies only to a policy with wasm;"},
		{`{nodes: ["canary-*"], percent: 5}`, "{}", "enforceOn: is empty"},
		{"percent: 5", "percent: 101", `enforceOn.percent: "101" is not a percentage`},
		{"percent: 5", "percent: nan", "is not a percentage"},
		{"name: tenant-rules", "name: ../rules", `:23: drivers[0].policies[3].name: "../rules" is not a policy name`},
		{`"9f86`, `"`, "is not a SHA-256 digest"},
		{`sha256: "`, "sha256: #", "sha256: is empty"},
		{"[NodePublishVolume]", "[NodePublish]", `:27: drivers[0].policies[3].match.methods[0]: unknown method "NodePublish"; did you mean "NodePublishVolume"?`},
		{"[NodePublishVolume]", "[GetMetadataDelta]", "is a stream, and streams have no events"},
		{"[NodePublishVolume]", "[/csi.v1.Node/NodeGetInfo]", "is a gRPC path; write NodeGetInfo"},
		{`["vol-*"]`, "[]", ":28: drivers[0].policies[3].match.volumeIds: is empty"},
		{"[MULTI_NODE_READER_ONLY]", "[ReadOnlyMany]", "is Kubernetes' name, and calls carry CSI's; write MULTI_NODE_READER_ONLY"},
		{`"team-*"`, "", `volumeContext["csi.storage.k8s.io/pod.namespace"]: has no value`},
		{"onError: skip", "onError: ignore", "use one of reject, skip"},
		{"32Mi", "32", `memory: "32" is not a size from 1Mi to 4Gi`},
		{"nodeId]", "nodeIds]", `grants[2]: unknown grant "nodeIds"; did you mean "nodeId"?`},
	}
}

func valueMistakes() []mistake {
	long := "/" + strings.Repeat("s", 107)
	return []mistake{
		{"/var/lib/ward", "/efs/", `:38: drivers[1].listen: its folder "/efs" is also stateDir`},
		{"/var/lib/ward", "/registration", ":13: drivers[0].register.dir: is also stateDir"},
		{"/var/lib/ward", "~/ward", "those are not expanded"},
		{"name: ebs.csi.aws.com", `name: "ebs\e[2J"`, `"ebs\x1b[2J" is not a driver name`},
		{"/efs/csiward.sock", long, "makes a path of 108 bytes, and a socket's can have at most 107"},
		{"/efs/csi.sock", long + "*", "makes a path of 108 bytes"},
		{"/efs/csiward.sock", "/efs/*.sock", "is a glob, which only instances may be"},
		{"/efs/csiward.sock", "unix:///efs/", "does not name a socket"},
		{"/efs/csiward.sock", "$(ADDRESS)", "those are not expanded"},
		{"/efs/csiward.sock", `"/efs/a\0"`, "is not printable"},
		{"/efs/csi.sock", "/efs/*/[a.sock", "is not a valid glob"},
		{"/efs/csi.sock", "/efs/**/a.sock", "which globs here lack"},
		{"/efs/csi.sock", "/efs/a.sock, /efs/b.sock", "may be one value or several"},
		{"/csi/next-*.sock", "unix://csi/csi.sock", `:8: drivers[0].instances[1]: "/csi/csi.sock" is listed twice (see line 8)`},
		{"/csi/next-*.sock", "/csi/csiward.sock", "is both listen and an instance (see line 7)"},
		{"/efs/csi.sock", "/csi/csiward.sock", "is both listen and an instance (see line 7)"},
		{"/efs/csi.sock", "/csi/csi.sock", "is also used by another driver (see line 8)"},
		{"/efs/csiward.sock", "/csi/csiward.sock", "is also used by another driver (see line 7)"},
		{"/efs/csi.sock", "/csi/next-1.sock", "overlaps an instance of another driver (see line 8)"},
		{"listen: /efs/csiward.sock", "name: efs", ":38: drivers[1]: listen is missing"},
		{"instances: /efs/csi.sock", "", ":38: drivers[1]: instances is missing"},
		{"path: /var", "path: var", "is not absolute"},
		{"- listen: /efs", "- register: {dir: /r, path: /var/lib/kubelet/plugins/ebs.csi.aws.com/csiward.sock}\n    listen: /efs", "is also registered by another driver (see line 14)"},
		{"mode: observe", "name: tenant-rules", `:23: drivers[0].policies[3].name: "tenant-rules" already names the policy on line 19`},
		{"tenant.wasm", "oci://registry/tenant", "has no digest"},
		{"tenant.wasm", "https://modules.example/tenant.wasm", "is a URL"},
		{"[NodePublishVolume]", "[Nod*Publsh]", `no method matches "Nod*Publsh"`},
		{"{type:", "{ty*:", "* is a wildcard only in values"},
		{"100ms", "0s", "a decision always has a time limit"},
		{"32Mi", "5Gi", "is not a size from 1Mi to 4Gi"},
	}
}

func TestEachMistakeIsOneProblem(t *testing.T) {
	for _, m := range append(shapeMistakes(), valueMistakes()...) {
		t.Run(m.want, func(t *testing.T) {
			_, err := parse(edited(t, m.from, m.to), addresses())
			wantProblems(t, err, m.want)
		})
	}
}

func TestAddressesAtTheLimitAndGlobsOverListenAreFine(t *testing.T) {
	path := "/" + strings.Repeat("s", 106)
	d := mustParse(t, "drivers: [{listen: "+path+", instances: ['/*', '"+path[:106]+"[a-z]*']}]", config.Flags{}).Drivers[0]
	equal(t, d.Listen, path)
}

func TestFilesThatNameNoDriver(t *testing.T) {
	for text, want := range map[string][]string{
		"# nothing\n":                {":1: the file is empty; write policies: []"},
		"- use: retry":               {":1: is a list, not a mapping"},
		"drivers: [ebs]":             {`drivers[0]: "ebs" is not a mapping`},
		"policies: [retry]":          {"pass --endpoint", "pass --csi-address"},
		"drivers: [{listen: /a/b}]":  {"instances is missing; set it to the driver's own socket, or pass --csi-address"},
		"drivers: [{instances: /a}]": {"or pass --endpoint"},
	} {
		_, err := parse(text, config.Flags{})
		wantProblems(t, err, want...)
	}
}

func TestTooManySockets(t *testing.T) {
	var text strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&text, "/s/%d,", i)
	}
	_, err := parse("drivers: [{instances: ["+text.String()+"]}]", addresses())
	wantProblems(t, err, "over 1000 sockets")
}

func TestFlagProblemsNameTheFlag(t *testing.T) {
	_, err := config.FromFlags(config.Flags{CSIAddress: "tcp://a:1", Policies: []string{"rolback"}, HTTPEndpoint: "x"})
	wantProblems(t, err, `--http-endpoint: "x" is not`, `--csi-address: "tcp://a:1" is not`,
		`--policy rolback: unknown built-in "rolback"; did you mean "rollback"?`, "--endpoint: is missing")
}
