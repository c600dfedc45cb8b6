package rules_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

func TestMistakesAreFoundAtLoad(t *testing.T) {
	const (
		create = "methods: CreateVolume, "
		info   = "methods: NodeGetInfo, after: success, "
	)
	when := func(expression string) string { return policyOf(create + "report: x, when: '" + expression + "'") }
	for _, test := range [][2]string{
		{when(`request.capacityRange.required_bytes > 1`), `for CreateVolume, request has no field "capacityRange"; did you mean "capacity_range"?`},
		{when(`facts.past.histry == 1`), `facts.past has no field "histry"; did you mean "history"?`},
		{when(`request.volume_capabilities.all(c, c.fs == "")`), `for CreateVolume, undefined field 'fs'`},
		{policyOf(`methods: [NodeStageVolume, NodeUnstageVolume], when: has(request.volume_capability), report: x`), `for NodeUnstageVolume, request has no field`},
		{when(`request.capacity_range.required_bytes > "1Ti"`), `write a size as quantity("1Ti")`},
		{when(`quantity("1Tx") > 0`), `"1Tx" is not a size`},
		{when(`request.name.matches("(")`), `invalid matches argument`},
		{when(`request.name ==`), `Syntax error`},
		{when(``), `Syntax error`},
		{when(`request.name`), `gives string, and bool is needed`},
		{when(`has(reply.volume)`), `only in a rule with after: success`},
		{when(`outcome.code == 1`), `there is an outcome only`},
		{when(`dyn(facts).past.in_doubt`), `name one field of facts`},
		{when(`has(facts.notes)`), `rules keep no notes`},
		{policyOf("methods: NodePublishVolume, report: x, when: facts.target.mounted"), `set seesMounts: true`},
		{policyOf("methods: NodeGetVolumeStats, report: x, when: has(facts.finding)"), `set seesMounts: true`},
		{when(`facts.target.mounted`), `facts.target is set only for a call with a target path`},
		{when(`has(facts.persistent_volume)`), `facts.persistent_volume is set only for a call with a volume ID`},
		{policyOf("methods: [DeleteSnapshot, CreateVolume], report: x, when: 'facts.?persistent_volume.hasValue()'"), `would always be empty`},
		{policyOf("methods: DeleteVolume, report: x, when: facts.past.in_doubt"), `facts.past is set only for a stage`},
		{policyOf("methods: NodeUnstageVolume, report: x, when: facts.past.leftover"), `leftover is set only for a stage`},
		{policyOf("methods: NodeGetVolumeStats, report: x, when: facts.target.health == Health.STALE"), `health is set only for a call that changes state`},
		{policyOf(create + "after: failure, report: {cel: outcome.reply.volume_id}"), `reply is set only in a rule with after: success`},
		{when(`facts.reply_json != ""`), `facts.reply_json is set only in a rule with after: success`},
		{when(`method == "CreateVolum"`), `did you mean "CreateVolume"?`},
		{when(`method in ["CreateVolume", "deletevolume"]`), `unknown method "deletevolume"`},
		{when(`now.getHours("Europe/Berlim") > 8`), `"Europe/Berlim" is not a time zone`},
		{when(`now.getDayOfWeek("+25:00") > 8`), `"+25:00" is not a time zone`},
		{when(`request.name.find("(") == ""`), `missing closing )`},
		{when(`request.name.findAll("` + strings.Repeat("a{1000}", 11) + `") == []`), `exceeds limit of 10000`},
		{policyOf(create + "after: failure, retry: false"), `retry: does nothing with this value`},
		{policyOf(create + "after: failure, retry: {attempts: 1}"), `retry: does nothing with this value`},
		{policyOf(create + `report: ""`), `report: does nothing with this value`},
		{policyOf("methods: NodePublishVolume, readonly: false"), `false does nothing`},
		{policyOf(create + "addMountFlags: []"), `is empty`},
		{policyOf(create+"report: x", "methods: NodeStageVolume, reject: {code: Aborted}") + "  match: {parameters: {a: b}}", `rules[1].methods: the rule would never apply`},
		{when(`variables.a`), `the policy has no variables`},
		{when(`a`) + "  variables: {a: 'true'}", `undeclared reference to 'a'; write variables.a`},
		{when(`request.name.find("\d+") == ""`), `as a raw string, as in r"\d+"`},
		{when(`request.name.matches("^a\.b")`), `as a raw string`},
		{when(`variables.larg`) + "  variables: {large: 'true'}", `unknown variable "larg"; did you mean "large"?`},
		{when(`has(variables.a)`) + "  variables: {a: 'true'}", `name one variable`},
		{when(`variables.a`) + "  variables: {a: request.name}", `gives string, and bool is needed`},
		{when(`variables.a`) + "  variables: {a: variables.b, b: variables.a}", `variables.b: variables.a depends on itself`},
		{when(`variables.a`) + "  variables: {a: request.readonly}", `variables.a: for CreateVolume, request has no field "readonly"`},
		{when(`variables.a`) + "  variables: {a: outcome.code == 1}", `variables.a: there is an outcome only`},
		{when(`variables.a`) + "  variables: {a: variables.b, b: has(facts.persistent_volume)}", `when: facts.persistent_volume is set only`},
		{when(`has(variables.a.persistent_volume)`) + "  variables: {a: facts}", `name one field of facts`},
		{when(`true`) + "  variables: {unused: 1 +}", `variables.unused: Syntax error`},
		{when(`true`) + "  variables: {a-b: 1}", `is not a name in CEL`},
		{when(`true`) + "  variables: [{name: a, expression: 1}]", `write a mapping`},
		{"- {use: retry, variables: {a: 1}}", `applies only to a policy with rules`},
		{when(strings.Repeat("true && ", 600) + "true"), `has 4804 characters, and the limit is 4096`},
		{when(strings.Repeat("(", 2000) + "true" + strings.Repeat(")", 2000) + " ? 1"), `rules[0].when: `},
		{when(strings.Repeat("request.parameters.all(k, ", 3) + `k != ""` + ")))"), `and the limit is 100000`},
		{policyOf(slices.Repeat([]string{create + "report: x"}, 201)...), `has 201 rules, and the limit is 200`},
		{policyOf(slices.Repeat([]string{`methods: "*", when: true, report: x`}, 40)...), `a policy may have 1000 expressions`},
		{policyOf(create + "setParameters: {n: {cel: 1 + 1}}"), `gives int, and string is needed here; wrap it`},
		{policyOf(create + "setParameters: {cel: a, b: c}"), `stands beside other keys`},
		{policyOf(create + "readonly: true"), `readonly: CreateVolume has no readonly`},
		{policyOf(create + "addMountFlags: [rw]"), `"rw" cannot be added`},
		{policyOf(create + "reject: {code: OK}"), `"OK" is not an error code`},
		{policyOf(create + "reject: {message: x}"), `code is missing`},
		{policyOf(create + "fail: {code: Internal}"), `give its rule after: success`},
		{policyOf(create + "after: failure, setParameters: {a: b}"), `acts before the call`},
		{policyOf(create + "when: true"), `does nothing`},
		{policyOf(create + "when: , report: x"), `when: is empty`},
		{policyOf(create + "addFlags: [a]"), `unknown key "addFlags"`},
		{policyOf("report: x"), `methods is missing`},
		{policyOf(info + "setReply: {node_id: other}"), `a rule sets only topology, capabilities and max_volumes_per_node, and not "node_id"`},
		{policyOf(info + "setReply: {max_volumes_per_node: 0}"), `must be 1 or more`},
		{policyOf(info + "setReply: {volume.accessible_topology.segments.a: b}"), `a reply to NodeGetInfo has no volume`},
		{policyOf(info + "setReply: {accessible_topology.segments.a: ''}"), `a topology value must be`},
		{policyOf("methods: NodeGetCapabilities, after: success, setReply: {capabilities: [FLY]}"), `"FLY" is not a NodeServiceCapability`},
		{policyOf(create+"report: x") + "  grants: [secrets]", `rules never see secrets`},
		{policyOf(create+"report: x") + "  settings: {a: b}", `rules have no settings`},
		{policyOf(create+"report: x") + "  use: retry", `stands beside use`},
		{policyOf(create+"report: x") + "  match: {methods: DeleteVolume}", `acts on none of these methods`},
		{"- rules: []", `rules: is empty`},
	} {
		if _, err := load(t, test[0], false); err == nil || !strings.Contains(err.Error(), test[1]) {
			t.Errorf("%.200s\ngot  %v\nwant %s", test[0], err, test[1])
		}
	}
}

func TestAMistakeHasItsLineAndColumn(t *testing.T) {
	for when, place := range map[string]string{
		`true && wrong`:                                "5:19",
		`'"é''" == "" && wrong'`:                       "5:27",
		`"\"a\" == \"\" && wrong"`:                     "5:29",
		"{cel: wrong}":                                 "5:17",
		"&wrong wrong":                                 "5:18",
		"true &&\n      wrong":                         "6:7",
		"|  # wrong\n      true &&\n\n        wrong":   "8:9",
		">-\r\n      true &&\r\n      true && wrong\r": "7:15",
	} {
		_, err := load(t, "- rules:\n  - methods: Probe\n    report: x\n    when: "+when+"\n", false)
		if want := "config.yaml:" + place + ": policies[0].rules[0].when"; err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want it at %s", when, err, place)
		}
	}
}

func TestOnlyTheNamedFactsAreGathered(t *testing.T) {
	for expression, want := range map[string][]policy.Fact{
		`request.readonly`:                                    nil,
		`[request].all(facts, facts.readonly)`:                nil,
		`facts.past.in_doubt`:                                 {policy.Fact_PAST},
		`facts.target.mounted && facts.stage.left_mount`:      {policy.Fact_MOUNTS},
		`[facts.staging].exists(m, m.health == Health.STALE)`: {policy.Fact_MOUNTS, policy.Fact_STALENESS},
		`facts.?target.?health.hasValue()`:                    {policy.Fact_MOUNTS, policy.Fact_STALENESS},
		`size(facts.live_publishes) > 1`:                      {policy.Fact_MOUNTS},
		`facts.?persistent_volume.hasValue()`:                 {policy.Fact_PERSISTENT_VOLUME},
		`[1].all(facts, has(.facts.persistent_volume))`:       {policy.Fact_PERSISTENT_VOLUME},
		`variables.second`:                                    {policy.Fact_PERSISTENT_VOLUME},
		`has(facts.reported)`:                                 {policy.Fact_REPORTED_ATTACHMENT},
	} {
		chained, err := load(t, policyOf("methods: NodePublishVolume, report: x, when: '"+expression+"'")+"  variables: {first: facts.persistent_volume, second: has(variables.first.name)}", true)
		if err != nil {
			t.Fatal(err)
		}
		if got := slices.Sorted(slices.Values(chained[0].Module.Manifest().Hooks[0].Facts)); !slices.Equal(got, want) {
			t.Errorf("%s gathers %v, want %v", expression, got, want)
		}
		if skips := chained[0].Module.Manifest().SkipsLivePublishes; skips == strings.Contains(expression, "live_publishes") {
			t.Errorf("%s: SkipsLivePublishes is %v", expression, skips)
		}
	}
}
