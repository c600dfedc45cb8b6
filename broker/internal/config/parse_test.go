package config_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/plugins/policy"
)

const file = "/etc/ward/c.yaml"

func addresses() config.Flags {
	return config.Flags{Endpoint: "unix:///csi/ward.sock", CSIAddress: "/csi/csi.sock"}
}

func parse(text string, f config.Flags) (*config.Config, error) {
	return config.Parse(file, []byte(text), f)
}

func mustParse(t *testing.T, text string, f config.Flags) *config.Config {
	t.Helper()
	c, err := parse(text, f)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(config.Policy{})); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// edited returns the config that sets every key, with one change.
func edited(t testing.TB, from, to string) string {
	t.Helper()
	data, err := config.Read("testdata/full.yaml")
	if err != nil || !strings.Contains(string(data), from) {
		t.Fatalf("no %q in the full config: %v", from, err)
	}
	return strings.Replace(string(data), from, to, 1)
}

func full() *config.Config {
	return &config.Config{StateDir: "/var/lib/ward", HTTPEndpoint: ":9810", Bypass: true, Drivers: []config.Driver{{
		Name: "ebs.csi.aws.com", Listen: "/csi/csiward.sock", Instances: []string{"/csi/csi.sock", "/csi/next-*.sock"},
		SeesMounts: true, WaitForDriver: 45 * time.Second, Sticky: true,
		Register:   &config.Register{Dir: "/registration", Path: "/var/lib/kubelet/plugins/ebs.csi.aws.com/csiward.sock"},
		Kubernetes: config.Kubernetes{Events: true, Volumes: true},
		Policies: []config.Policy{
			{Name: "retry", Use: "retry", Mode: config.Enforce, SettingsJSON: `{"attempts":4,"codes":["Unavailable","not-found",10]}`},
			{Name: "readonly", Use: "readonly", Mode: config.Observe},
			{Name: "rollback", Use: "rollback", Mode: config.Enforce, EnforceOn: &config.EnforceOn{Nodes: []string{"canary-*"}, Percent: 5}},
			{
				Name: "tenant-rules", Wasm: "/etc/ward/tenant.wasm", Mode: config.Enforce,
				SHA256: "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
				Match: config.Match{
					Methods: []string{"NodePublishVolume"}, VolumeIDs: []string{"vol-*"}, FsTypes: []string{"ext4"},
					AccessModes:   []policy.AccessMode{policy.AccessMode_MULTI_NODE_READER_ONLY},
					VolumeContext: map[string][]string{"csi.storage.k8s.io/pod.namespace": {"team-*"}},
					Parameters:    map[string][]string{"type": {"gp2", "gp3"}},
				},
				SkipOnError: true, Timeout: 100 * time.Millisecond, Memory: 32 << 20,
				Grants: []policy.Grant{policy.Grant_SECRETS, policy.Grant_SUCCEED, policy.Grant_NODE_ID},
			},
			{Name: "backend-plugin", Exec: "/opt/backend-plugin", Mode: config.Enforce},
		},
	}, {
		Listen: "/efs/csiward.sock", Instances: []string{"/efs/csi.sock"}, WaitForDriver: 30 * time.Second,
	}}}
}

func TestEveryKeyInEverySpelling(t *testing.T) {
	for _, row := range [][2]string{
		{"", ""},
		{"version: 1\n", ""},
		{"version: 1", `Version: "1"`},
		{"stateDir: /var/lib/ward", "STATE_DIR: /var/lib/ward/"},
		{`":9810"`, "9810"},
		{"bypass: true", "x-on: &on 'Yes'\nbypass: *on"},
		{"unix:///csi/csiward.sock", "unix:/csi/csiward.sock"},
		{"unix:///csi/csiward.sock", "unix://csi/csiward.sock"},
		{"unix:///csi/csiward.sock", "UNIX:////csi//csiward.sock"},
		{"unix:///csi/csiward.sock", `" /csi/csiward.sock "`},
		{"path: /var", "path: unix:///var"},
		{"45s", "0.75 M"},
		{"sticky", "Sticky"},
		{"use: readonly\n        mode: observe", "<<: {Use: retry, mode: OBSERVE}\n        use: ReadOnly"},
		{"use: rollback", "use: rollback\n        settings:\n        match: {}"},
		{"percent: 5", "percent: 5%"},
		{"tenant.wasm", "../ward/./tenant.wasm"},
		{`"9f86d`, `"sha256:9F86D`},
		{"[NodePublishVolume]", "node_publish_volume"},
		{"[NodePublishVolume]", "[NodePub*, NodePublishVolume]"},
		{"[MULTI_NODE_READER_ONLY]", "multi*only"},
		{"32Mi", "32 MiB"},
		{"32Mi", "3.3554432e+07"},
		{"nodeId]", "NODE_ID, secrets]"},
	} {
		t.Run(row[1], func(t *testing.T) { equal(t, mustParse(t, edited(t, row[0], row[1]), addresses()), full()) })
	}
}

func TestFlagsFillInWhatTheFileLeavesOut(t *testing.T) {
	flags := addresses()
	flags.Policies, flags.SeesMounts, flags.StateDir, flags.HTTPEndpoint = []string{"Retry"}, true, "/state", ":1"
	base := func() *config.Config {
		return &config.Config{StateDir: "/state", HTTPEndpoint: ":1", Drivers: []config.Driver{{
			Listen: "/csi/ward.sock", Instances: []string{"/csi/csi.sock"}, SeesMounts: true, WaitForDriver: 30 * time.Second,
			Policies: []config.Policy{{Name: "retry", Use: "retry", Mode: config.Enforce}},
		}}}
	}
	alone, err := config.FromFlags(flags)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, alone, base())

	rollback := func(c *config.Config) {
		c.Drivers[0].Policies = append([]config.Policy{{Name: "rollback", Use: "rollback", Mode: config.Enforce}}, c.Drivers[0].Policies...)
	}
	for text, change := range map[string]func(*config.Config){
		"version: 1":    func(*config.Config) {},
		"drivers: [{}]": func(*config.Config) {},
		"drivers: [{policies: [{use: rollback}]}]": rollback,
		"policies: [rollback]":                     rollback,
		"policies: []":                             func(*config.Config) {},
		"kubernetes: {attachments: yes}":           func(c *config.Config) { c.Drivers[0].Kubernetes.Attachments = true },
		"stateDir: /file":                          func(c *config.Config) { c.StateDir = "/file" },
		`httpEndpoint: ""`:                         func(c *config.Config) { c.HTTPEndpoint = "" },
		"drivers: {listen: /file.sock}":            func(c *config.Config) { c.Drivers[0].Listen = "/file.sock" },
		"drivers: [{instances: /file.sock}]":       func(c *config.Config) { c.Drivers[0].Instances = []string{"/file.sock"} },
		"drivers: [{seesMounts: false}]":           func(c *config.Config) { c.Drivers[0].SeesMounts = false },
		"drivers: [{waitForDriver: 0s}]":           func(c *config.Config) { c.Drivers[0].WaitForDriver = time.Nanosecond },
		"policies: [{use: retry, mode: off}]":      func(c *config.Config) { c.Drivers[0].Policies[0].Mode = config.Off },
		"policies: [{use: retry, mode: false}]":    func(c *config.Config) { c.Drivers[0].Policies[0].Mode = config.Off },
	} {
		t.Run(text, func(t *testing.T) {
			want := base()
			change(want)
			equal(t, mustParse(t, text, flags), want)
		})
	}
	several := mustParse(t, edited(t, "", ""), flags)
	if !strings.HasPrefix(several.Warnings.Error(), "--policy: has no effect") {
		t.Errorf("beside several drivers it warns %q", several.Warnings)
	}
	several.Warnings = nil
	equal(t, several, full())
}

func TestRelativePaths(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	const text = "stateDir: state\ndrivers: [{listen: 'unix:a', instances: b, policies: [{wasm: m.wasm}]}]"
	c, err := config.Parse("conf/c.yaml", []byte(text), config.Flags{})
	if err != nil {
		t.Fatal(err)
	}
	d := c.Drivers[0]
	equal(t, []string{c.StateDir, config.StateDirOf([]byte(text), config.Flags{}), d.Listen, d.Instances[0], d.Policies[0].Wasm},
		[]string{dir + "/state", dir + "/state", dir + "/a", dir + "/b", dir + "/conf/m.wasm"})
}

func TestASymlinkDoesNotHideALoop(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(".", filepath.Join(dir, "l")); err != nil {
		t.Fatal(err)
	}
	_, err := config.FromFlags(config.Flags{Endpoint: dir + "/new/s", CSIAddress: dir + "/l/new/s"})
	wantProblems(t, err, "is both listen and an instance (see --endpoint)")
}

func policyNames(c *config.Config) []string {
	var names []string
	for _, p := range c.Drivers[0].Policies {
		names = append(names, p.Name)
	}
	return names
}

func TestDefaultNames(t *testing.T) {
	c := mustParse(t, `policies: [retry, retry, {use: rollback, name: retry-3}, retry,
  {wasm: a/t.WASM.gz}, {wasm: b/t.wasm}, {exec: my plugin}, {wasm: 規則.wasm}, {wasm: +.wasm}, {use: retry, name: règles}]`, addresses())
	equal(t, policyNames(c), []string{"retry", "retry-2", "retry-3", "retry-4", "t", "t-2", "my-plugin", "規則", "module", "règles"})
}

func TestABadFileKeepsThePoliciesFitToLoad(t *testing.T) {
	c, err := parse(`policies:
  - {use: retry, mode: obsrve}
  - {use: retri}
  - {use: limits, settings: [1]}
  - {wasm: pinned.wasm, sha256: abc}
  - {exec: program, sha265: abc}
  - {wasm: fit.wasm, memory: lots}`, addresses())
	wantProblems(t, err, ":2: ", ":3: ", ":4: ", ":5: ", ":6: ", ":7: ")
	equal(t, policyNames(c), []string{"retry", "fit"})

	if c, err := parse("policies: [", addresses()); c != nil || err == nil {
		t.Errorf("broken YAML gave %v, %v", c, err)
	}
}

func TestPolicyProblem(t *testing.T) {
	retry := mustParse(t, edited(t, "", ""), config.Flags{}).Drivers[0].Policies[0]
	equal(t, retry.Problem(yamldoc.Explain("unknown code", "NotFund", []string{"ABORTED", "NOT_FOUND"}), "settings", "codes", "1"), config.Problem{
		File: file, Line: 18, Key: "drivers[0].policies[0].settings.codes[1]", Message: `unknown code "NotFund"; did you mean "NOT_FOUND"?`,
	})
	equal(t, retry.Problem("m", "grants").String(), file+":17: drivers[0].policies[0].grants: m")

	flags := addresses()
	flags.Policies = []string{"errors"}
	equal(t, mustParse(t, "version: 1", flags).Drivers[0].Policies[0].Problem("m", "settings").String(), "--policy errors: settings: m")
	equal(t, (&config.Policy{Name: "p"}).Problem("two\nlines").String(), `policy p: two\nlines`)
}

func TestModeOn(t *testing.T) {
	canaries := &config.EnforceOn{Nodes: []string{"canary-*"}}
	for _, row := range []struct {
		mode config.Mode
		on   *config.EnforceOn
		node string
		want config.Mode
	}{
		{config.Enforce, nil, "", config.Enforce},
		{config.Enforce, canaries, "Canary-1", config.Enforce},
		{config.Enforce, canaries, "worker-1", config.Observe},
		{config.Observe, canaries, "canary-1", config.Observe},
		{config.Off, canaries, "worker-1", config.Off},
		{config.Enforce, &config.EnforceOn{Nodes: []string{"*"}, Percent: 100}, "", config.Observe},
		// The SHA-256 of "test" starts with 9f86d081, which is 62.3% of 2^32.
		{config.Enforce, &config.EnforceOn{Nodes: []string{"canary-*"}, Percent: 62.4}, "test", config.Enforce},
		{config.Enforce, &config.EnforceOn{Percent: 62.3}, "test", config.Observe},
	} {
		if got := (&config.Policy{Mode: row.mode, EnforceOn: row.on}).ModeOn(row.node); got != row.want {
			t.Errorf("%+v: got %s", row, got)
		}
	}
}

func TestPercentChoosesThatShareOfNodes(t *testing.T) {
	for percent, want := range map[float64][2]int{0: {0, 0}, 5: {75, 125}, 100: {2000, 2000}} {
		p := config.Policy{Mode: config.Enforce, EnforceOn: &config.EnforceOn{Percent: percent}}
		enforcing := 0
		for i := range 2000 {
			if p.ModeOn(fmt.Sprint("node-", i)) == config.Enforce {
				enforcing++
			}
		}
		if enforcing < want[0] || enforcing > want[1] {
			t.Errorf("%v%% of 2000 nodes: %d enforce", percent, enforcing)
		}
	}
}

func TestStateDirOf(t *testing.T) {
	for text, want := range map[string]string{
		"stateDir: /file\nbogus: 1":                     "/file",
		"{StateDir: /file}":                             "/file",
		"x-a: &a /file\nstateDir: *a":                   "/file",
		"\ufeffstateDir: '/file' # note\r\ndrivers: [":  "/file",
		"{\n  \"stateDir\": \"/file\",\n  \"drivers\":": "/file",
		"# stateDir: /file\ndrivers: [":                 "/flag",
		"policies:\n- settings:\n    stateDir: /own":    "/flag",
		"policies:\n- settings:\n    stateDir: /own\n[": "/flag",
		"stateDir: [/file]":                             "/flag",
		"":                                              "/flag",
	} {
		if got := config.StateDirOf([]byte(text), config.Flags{StateDir: "/flag"}); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
	equal(t, config.StateDirOf(nil, config.Flags{}), "/var/lib/csiward")
	equal(t, mustParse(t, "version: 1", addresses()).StateDir, "/var/lib/csiward")
}

// wantProblems checks that err has one problem for each part, in order.
func wantProblems(t *testing.T, err error, parts ...string) {
	t.Helper()
	problems, _ := errors.AsType[config.Problems](err)
	if !slices.EqualFunc(problems, parts, func(p config.Problem, part string) bool { return strings.Contains(p.String(), part) }) {
		t.Errorf("got\n%v\nwant\n%s", err, strings.Join(parts, "\n"))
	}
}
