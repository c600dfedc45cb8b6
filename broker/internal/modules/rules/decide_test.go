package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/core/trace"
)

func TestActions(t *testing.T) {
	const (
		publish = "methods: NodePublishVolume, "
		create  = "methods: CreateVolume, "
		info    = "methods: NodeGetInfo, after: success, "
		created = "methods: CreateVolume, after: success, "
		failed  = "methods: DeleteVolume, after: failure, "
		zoned   = "nodeId: n, accessibleTopology: {segments: {zone: a, rack: r}}"
	)
	for name, test := range map[string]struct {
		rules []string
		exchange
	}{
		"edits add up, and the later wins": {
			[]string{publish + "readonly: true, addMountFlags: [a, b], setVolumeContext: {k: 1, j: 1}", publish + "removeMountFlags: [b, uid], setVolumeContext: {k: 2}"},
			exchange{method: "NodePublishVolume", request: "mountFlags: [uid=1]", sent: "readonly: true, mountFlags: [a], volumeContext: {k: 2, j: 1}"},
		},
		"any value may be an expression": {
			[]string{publish + `readonly: {cel: 1 < 2}, addMountFlags: [a, {cel: '"b" + "c"'}], removeMountFlags: {cel: '["d"]'}, setVolumeContext: {cel: '{"k": method}'}`},
			exchange{method: "NodePublishVolume", request: "mountFlags: [d]", sent: "readonly: true, mountFlags: [a, bc], volumeContext: {k: NodePublishVolume}"},
		},
		"empty values do nothing": {
			[]string{publish + `readonly: {cel: 'false'}, addMountFlags: {cel: '[]'}, setVolumeContext: {cel: '{}'}, report: {cel: '""'}`},
			exchange{method: "NodePublishVolume"},
		},
		"the guards hold": {
			[]string{publish + `addMountFlags: [{cel: '"rw"'}, a]`},
			exchange{method: "NodePublishVolume", sent: "mountFlags: [a]", refused: "read-only only tightens"},
		},
		"a rejection ends the run": {
			[]string{create + "report: seen", create + "reject: {code: {cel: Code.OUT_OF_RANGE}}", create + "when: 1 / 0 > 0, report: never"},
			exchange{method: "CreateVolume", unsent: true, code: codes.OutOfRange, message: "rule 2 rejects this call", reason: "rule 1: seen; rule 2:"},
		},
		"the first replacement counts": {
			[]string{
				failed + `when: 'outcome.code == Code.INTERNAL && outcome.message.matches("b.sy")', replaceError: {code: {cel: '"aborted"'}, message: later}`,
				failed + "replaceError: {code: Unknown}",
			},
			exchange{method: "DeleteVolume", fails: "busy", code: codes.Aborted, message: "later"},
		},
		"a failure's rule leaves a success alone": {[]string{failed + "replaceError: {code: Unknown}"}, exchange{method: "DeleteVolume"}},
		"the driver, the time and enums": {
			[]string{publish + `when: 'request.volume_capability.access_mode.mode == AccessMode.SINGLE_NODE_WRITER && now > timestamp("2020-01-01T00:00:00Z") && ` +
				`facts.past.history == History.HISTORY_UNKNOWN', report: {cel: 'driver.name + driver.node_capabilities[0]'}`},
			exchange{method: "NodePublishVolume", reason: "test.csiGET_VOLUME_STATS"},
		},
		"a fact": {
			[]string{`methods: DeleteVolume, when: 'has(facts.persistent_volume) && facts.persistent_volume.labels.tier == "gold"', reject: {code: FailedPrecondition}`},
			exchange{method: "DeleteVolume", request: "volumeId: known", unsent: true, code: codes.FailedPrecondition},
		},
		"an absent fact reads as empty": {
			[]string{`methods: [DeleteVolume, ControllerUnpublishVolume], when: '!has(facts.persistent_volume) && !("tier" in facts.persistent_volume.labels) && ` +
				`facts.attachments.former_node.name == "" && !facts.?reported.hasValue()', report: absent`},
			exchange{method: "DeleteVolume", reason: "absent"},
		},
		"all segments": {
			[]string{info + "setReply: {accessible_topology.segments: {zone: b}}"},
			exchange{method: "NodeGetInfo", reply: zoned, heard: "accessibleTopology: {segments: {zone: b, rack: null}}"},
		},
		"no segments": {
			[]string{info + "setReply: {accessible_topology: {segments: {}}}"},
			exchange{method: "NodeGetInfo", reply: zoned, heard: "accessibleTopology: null"},
		},
		"segments from two rules": {
			[]string{info + `setReply: {'accessible_topology.segments["a.b/c"]': d}`, info + "setReply: {accessible_topology.segments.zone: {cel: 'outcome.reply.topology[0].segments.rack'}}"},
			exchange{method: "NodeGetInfo", reply: zoned, heard: "accessibleTopology: {segments: {a.b/c: d, zone: r}}"},
		},
		"a segment that is no label": {
			[]string{info + `setReply: {accessible_topology.segments.zone: {cel: '"a b"'}}`},
			exchange{method: "NodeGetInfo", reply: zoned, refused: "a topology value must be"},
		},
		"a volume's topology from the request": {
			[]string{created + "setReply: {volume.accessible_topology: {cel: request.accessibility_requirements.preferred}}"},
			exchange{
				method: "CreateVolume", request: "accessibilityRequirements: {preferred: [{segments: {zone: a}}, {segments: {zone: b}}]}",
				reply: "volume: {volumeId: v}", heard: "volume: {accessibleTopology: [{segments: {zone: a}}, {segments: {zone: b}}]}",
			},
		},
		"a volume's topology from a list": {
			[]string{created + "setReply: {volume.accessible_topology: [{segments: {zone: a}}, {segments: {zone: b}}], volume.accessible_topology.segments.region: r}"},
			exchange{method: "CreateVolume", reply: "volume: {volumeId: v}", heard: "volume: {accessibleTopology: [{segments: {zone: a, region: r}}, {segments: {zone: b, region: r}}]}"},
		},
		"capabilities": {
			[]string{`methods: NodeGetCapabilities, after: success, setReply: {capabilities: {cel: 'outcome.reply.capabilities.filter(c, c != "EXPAND_VOLUME") + ["GET_VOLUME_STATS"]'}}`},
			exchange{method: "NodeGetCapabilities", reply: "capabilities: [EXPAND_VOLUME, STAGE_UNSTAGE_VOLUME]", heard: "capabilities: [STAGE_UNSTAGE_VOLUME, GET_VOLUME_STATS]"},
		},
	} {
		t.Run(name, func(t *testing.T) { test.check(t, policyOf(test.rules...)) })
	}
}

func TestRetry(t *testing.T) {
	const ms = time.Millisecond
	for settings, want := range map[string][]time.Duration{
		"true":                     {200 * ms, 200 * ms},
		"{}":                       {200 * ms, 200 * ms},
		"{attempts: 2, delay: 1s}": {time.Second},
		`{attempts: {cel: 2 + 2}, delay: {cel: 'duration(string(attempt * 10) + "ms")'}}`: {10 * ms, 20 * ms, 30 * ms},
	} {
		x := exchange{method: "DeleteVolume", fails: "busy", code: codes.Aborted}
		r := x.check(t, policyOf("methods: DeleteVolume, after: failure, replaceError: {code: Aborted}, retry: "+settings))
		if !slices.Equal(r.waits, want) || len(r.sent) != len(want)+1 {
			t.Errorf("%s: %d attempts with the waits %v, want %v", settings, len(r.sent), r.waits, want)
		}
	}
}

func TestModesAndMatchApply(t *testing.T) {
	reject := policyOf("methods: CreateVolume, reject: {code: InvalidArgument, message: never}")
	exchange{method: "CreateVolume", reason: "never"}.check(t, reject+"  mode: observe\n")
	exchange{method: "CreateVolume"}.check(t, reject+"  match: {parameters: {type: slow}}\n")
	exchange{method: "CreateVolume", request: "parameters: {type: slow}", unsent: true, code: codes.InvalidArgument}.check(t, reject+"  match: {parameters: {type: slow}}\n")
}

func TestAnErrorAtRunTimeFollowsOnError(t *testing.T) {
	var many []string
	for i := range 100 {
		many = append(many, fmt.Sprintf("k%d: v", i))
	}
	const loops = `when: 'request.parameters.all(a, request.parameters.all(b, a + b != ""%s))', report: done`
	for want, rule := range map[string]string{
		`rule 1: setParameters.a: no such key: b; test for the key`:    `setParameters: {a: {cel: 'request.parameters["b"]'}}`,
		`rule 1: when: "v" is not a size`:                              "when: quantity(request.parameters.k1) > 0, report: big",
		"rule 1: when: ":                                               "when: dyn(1), report: odd",
		"rule 1: addMountFlags: ":                                      "addMountFlags: {cel: 'dyn([1])'}",
		"rule 1: when: the expression passed the cost limit of 100000": fmt.Sprintf(loops, ` && a != "" && b != "" && a != "x" && b != "x"`),
	} {
		list := policyOf("methods: CreateVolume, " + rule)
		x := exchange{method: "CreateVolume", request: "parameters: {" + strings.Join(many, ", ") + "}"}
		x.check(t, list+"  onError: skip\n")
		x.unsent, x.code, x.message = true, codes.Unavailable, want
		x.check(t, list)
	}
}

func TestADecisionHasACostLimit(t *testing.T) {
	rule := `methods: CreateVolume, when: 'request.name + "x" == ""', report: found`
	x := exchange{method: "CreateVolume", request: "name: " + strings.Repeat("a", 900_000)}
	x.check(t, policyOf(rule))
	x.unsent, x.code, x.message = true, codes.Unavailable, "the cost limit of 1000000 for one decision"
	x.check(t, policyOf(slices.Repeat([]string{rule}, 20)...))
}

// The rule reverses what it sees, so that scrubbing its output would hide no leak.
func TestRulesSeeNoSecret(t *testing.T) {
	const (
		secrets = `secrets: {key: hunter2-one}, mountFlags: ["user=me,password=hunter2-two"], ` +
			`volumeContext: {csi.storage.k8s.io/serviceAccount.tokens: '{"aud": {"token": "hunter2-three"}}'}`
		stage = "methods: NodeStageVolume, "
	)
	for rule, x := range map[string]exchange{
		stage + `report: {cel: 'request.secrets.key.reverse()'}`:                                                {},
		stage + `report: {cel: 'request.volume_capability.mount.mount_flags[0].reverse()'}`:                     {},
		stage + `report: {cel: 'request.volume_context["csi.storage.k8s.io/serviceAccount.tokens"].reverse()'}`: {},
		stage + `report: {cel: 'facts.request_json.reverse()'}`:                                                 {},
		stage + `after: failure, report: {cel: 'outcome.message.reverse()'}`:                                    {fails: "hunter2-one hunter2-two hunter2-three", code: codes.Internal},
		`methods: CreateVolume, after: success, report: {cel: 'reply.volume.volume_context.map(k, reply.volume.volume_context[k]).join().reverse()'}`: {
			method: "CreateVolume", reply: "volume: {volumeId: v, volumeContext: {csi.storage.k8s.io/serviceAccount.tokens: hunter2-four}}",
		},
	} {
		if x.method == "" {
			x.method, x.request = "NodeStageVolume", secrets
		}
		x.reason = "]detcader["
		if seen := x.check(t, policyOf(rule)).reasons(trace.Decided); strings.Contains(seen, "2retnuh") {
			t.Errorf("%s sees %s", rule, seen)
		}
	}
}
