//go:build long

package proof

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/policies"
)

// The READMEs of attachments, errors and health say what these runs find.
func TestWhatChangesForSanity(t *testing.T) {
	t.Parallel()
	const findsNewVolumes = "ListVolumes check the presence of new volumes"
	sanity := build(t, ".", "../sanity", nil)
	for name, test := range map[string]struct {
		without, policies string
		// rule is one of errors. The command takes no settings, so the rule stands in a broker that plays the driver.
		rule string
		want []string
	}{
		"all built-ins at their defaults": {policies: strings.Join(policies.Names(), ",")},
		"attachments for a driver that lists no nodes": {
			without: "LIST_VOLUMES_PUBLISHED_NODES", policies: "attachments", want: []string{findsNewVolumes},
		},
		"attachments for a driver that cannot list": {
			without: "LIST_VOLUMES,LIST_VOLUMES_PUBLISHED_NODES", policies: "attachments",
			want: []string{findsNewVolumes, "ListVolumes should fail when an invalid starting_token", "ListVolumes should return appropriate values"},
		},
		"health for a driver that lacks the call": {
			without: "GET_VOLUME_HEALTH", policies: "health",
			want: []string{"NodeGetVolumeHealth should fail when no volume id", "NodeGetVolumeHealth should return health"},
		},
		"errors with a rule for a code": {
			policies: "errors", rule: "{codes: [AlreadyExists], to: Unavailable}",
			want: []string{"already published but is incompatible", "existing name and different capacity", "existing name and different source volume"},
		},
		"errors with a rule for a text": {policies: "errors", rule: `{codes: [AlreadyExists], message: "still creating", to: Unavailable}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			var spec harness.DriverSpec
			if test.without != "" {
				spec.Flags = []string{"--without", test.without}
			}
			n.startDriver(spec)
			socket := n.driver.Socket
			if test.rule != "" {
				n.startBroker(harness.BrokerSpec{Policies: []string{"{use: errors, settings: {rules: [" + test.rule + "]}}"}})
				socket = n.broker.Socket
			}
			output, err := exec.CommandContext(n.ctx, sanity,
				"--csiward", suite.Csiward(t), "--driver", socket, "--mount-dir", n.Path("kubelet"), "--policies", test.policies).CombinedOutput()
			t.Log(string(output))
			if !regexp.MustCompile(`through csiward: \d{2,} passed`).Match(output) {
				t.Fatalf("the comparison ended with %v", err)
			}
			changed := regexp.MustCompile(`(?:DIFFERS|fails both ways): .*`).FindAllString(string(output), -1)
			if !slices.EqualFunc(changed, test.want, strings.Contains) {
				t.Errorf("the specs that changed are not %q", test.want)
			}
		})
	}
}
