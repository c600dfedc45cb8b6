package rules_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/core/trace"
)

func TestAnUnknownPVIsAnErrorWhereTheResultDependsOnIt(t *testing.T) {
	const variables = "  variables: {pv: facts.persistent_volume, gold: '\"tier\" in variables.pv.labels'}\n"
	for _, reads := range []string{
		`has(facts.persistent_volume)`, `has(facts.persistent_volume.labels.tier)`, `"tier" in facts.persistent_volume.labels`,
		`facts.?persistent_volume.hasValue()`, `facts.?persistent_volume.labels.tier.orValue("") == "gold"`,
		`facts.persistent_volume.labels.exists(k, k == "tier")`, `cel.bind(pv, facts.persistent_volume, has(pv.name))`,
		`[?facts.?persistent_volume].size() > 0`, `dyn(facts.persistent_volume).name != ""`, `variables.gold`, `variables.pv.?name.hasValue()`,
	} {
		list := func(when string) string {
			return policyOf("methods: DeleteVolume, reject: {code: FailedPrecondition}, when: '"+when+"'") + variables
		}
		t.Run(reads, func(t *testing.T) {
			away := exchange{method: "DeleteVolume", request: "volumeId: away"}
			exchange{method: "DeleteVolume", request: "volumeId: known", unsent: true, code: codes.FailedPrecondition}.check(t, list(reads))
			exchange{method: "DeleteVolume", request: "volumeId: without"}.check(t, list(reads))
			away.check(t, list(reads)+"  onError: skip\n")
			away.check(t, list(`request.volume_id == "other" && `+reads))
			away.check(t, list(reads+` && request.volume_id == "other"`))
			away.unsent, away.code = true, codes.FailedPrecondition
			away.check(t, list(reads+` || request.volume_id == "away"`))
			away.code, away.message = codes.Unavailable, "the volume's PV cannot be read: the API server is away"
			away.check(t, list(reads))
			away.check(t, list("!("+reads+")"))
		})
	}
}

func TestAFailedLookupIsNotAnEmptyListOfNodes(t *testing.T) {
	for when, broken := range map[string]bool{
		`size(facts.reported.node_ids) > 0`:                         true,
		`cel.bind(r, facts.reported, r.?node_ids.hasValue())`:       true,
		`!facts.reported.failed && facts.reported.node_ids != []`:   false,
		`cel.bind(r, facts.reported, !r.failed && has(r.node_ids))`: false,
	} {
		chained, err := load(t, policyOf("methods: DeleteVolume, reject: {code: Aborted}, when: '"+when+"'"), false)
		if err != nil {
			t.Fatal(err)
		}
		r := newRig(t, chained)
		r.capabilities = []string{"GET_VOLUME", "LIST_VOLUMES_PUBLISHED_NODES"}
		got := r.call(t, exchange{method: "DeleteVolume", fails: "busy"})
		if want := map[bool]codes.Code{true: codes.Unavailable, false: codes.Internal}[broken]; got.Status.Code() != want ||
			broken != strings.Contains(r.reasons(trace.Broke), "failed to report") {
			t.Errorf("%s: got %v, want %v", when, got.Status, want)
		}
	}
}

func TestNoErrorElsewhereLiftsARejection(t *testing.T) {
	const bad = "{cel: facts.persistent_volume.name}"
	for _, test := range []struct {
		rules []string
		code  codes.Code
	}{
		{[]string{"report: " + bad, "reject: {code: Aborted}"}, codes.Aborted},
		{[]string{"report: " + bad + ", reject: {code: Aborted}"}, codes.Aborted},
		{[]string{"reject: {code: Aborted, message: " + bad + "}"}, codes.Aborted},
		{[]string{"reject: {code: " + bad + "}"}, codes.Unavailable},
	} {
		for i := range test.rules {
			test.rules[i] = "methods: DeleteVolume, " + test.rules[i]
		}
		x := exchange{method: "DeleteVolume", request: "volumeId: away", unsent: true, code: test.code, message: "rejects this call", reason: "the API server is away"}
		x.check(t, policyOf(test.rules...)+"  onError: skip\n")
	}
}
