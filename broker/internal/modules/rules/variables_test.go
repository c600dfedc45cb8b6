package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/plugins/policy"
)

func TestARetryWaitsAsLongAsTheErrorSays(t *testing.T) {
	list := examples(t)["patient"]
	for message, want := range map[string][]time.Duration{"come back in 70ms": {70 * time.Millisecond, 70 * time.Millisecond}, "broken": nil} {
		if r := (exchange{method: "NodeStageVolume", fails: message, code: codes.Internal}).check(t, list); !slices.Equal(r.waits, want) {
			t.Errorf("%s: the waits are %v, want %v", message, r.waits, want)
		}
	}
}

func TestExpressions(t *testing.T) {
	const variables = `  variables: {size: size(variables.digits), digits: 'request.name.findAll("[0-9]+")', pattern: '"[0-9]" + "+"', bad: 1 / 0, pair: '{"a": [1]}'}`
	for _, when := range []string{
		`request.name.find("[0-9]+") == "12"`, `request.name.find("x") == ""`, `request.name.find(variables.pattern) == "12"`,
		`variables.digits == ["12", "345"]`, `request.name.findAll(variables.pattern, 1) == ["12"]`, `request.name.findAll("[0-9]", 0) == []`,
		`size(request.name.findAll("[0-9]", -5)) == 5`, `request.name.findAll("x") == []`, `dyn(request.name).find("b") == "b"`,
		`variables.size == 2`, `variables.bad == 1 || true`, `has(variables.pair.a) && variables.pair.a[0] == 1`,
		`timestamp("2026-07-01T10:00:00Z").getHours("Europe/Berlin") == 12`, `timestamp("2026-07-01T10:00:00Z").getHours("-02:00") == 8`,
		`cel.bind(m, variables.pair, m.?a).orValue([]) == [1]`, `cel.bind(m, variables.pair, has(m.a))`, `variables.pair.?b.optMap(b, b[0]).orValue(7) == 7`,
		`[1, 2].exists_one(n, n == 2)`, `[2, 1].sortBy(n, n) == [1, 2]`, `{"a": 1}.transformMap(k, v, [v]) == variables.pair`,
	} {
		exchange{method: "CreateVolume", request: "name: a12b345", reason: "holds"}.check(t, policyOf("methods: CreateVolume, report: holds, when: '"+when+"'")+variables)
	}
}

// chained makes variables of which each names the one before it as @.
func chained(count int, first, next string) string {
	text := "  variables:\n    v0: '" + first + "'\n"
	for i := 1; i <= count; i++ {
		text += fmt.Sprintf("    v%d: '%s'\n", i, strings.ReplaceAll(next, "@", fmt.Sprint("variables.v", i-1)))
	}
	return text
}

func TestAVariableIsEvaluatedOnceAndItsCostCounts(t *testing.T) {
	rule := policyOf("methods: CreateVolume, report: {cel: 'string(size([variables.v60]))'}")
	exchange{method: "CreateVolume", reason: "rule 1: 1"}.check(t, rule+chained(60, "1", "@ + @"))
	broken := exchange{method: "CreateVolume", request: "name: " + strings.Repeat("a", 400_000), unsent: true, code: codes.Unavailable}
	for message, variables := range map[string]string{
		"rule 1: report: variables.v0: division by zero": chained(60, "1 / 0", "@ + @"),
		"the cost limit of 1000000 for one decision":     chained(60, "0", `@ + size(request.name.find("[b-z]"))`),
		"its value has over 100000 items":                chained(60, "[1]", "@ + @"),
		"items; have it hold less":                       chained(60, "1", "dyn([@, @])"),
	} {
		broken.message = message
		broken.check(t, rule+variables)
	}
}

func TestAVariablesFactsAreGatheredOnlyForItsRules(t *testing.T) {
	list := policyOf("methods: DeleteVolume, when: variables.a, report: x", "methods: CreateSnapshot, report: x") +
		"  variables: {a: has(facts.persistent_volume), unused: facts.target.mounted}"
	chained, err := load(t, list, false)
	if err != nil {
		t.Fatal(err)
	}
	if hooks := chained[0].Module.Manifest().Hooks; !slices.Equal(hooks[0].Facts, []policy.Fact{policy.Fact_PERSISTENT_VOLUME}) || len(hooks[1].Facts) > 0 {
		t.Errorf("the hooks are %v", hooks)
	}
}

func TestAChangedVariableMakesAnotherModule(t *testing.T) {
	key := func(value string) string {
		text := "policies:\n" + policyOf("methods: Probe, when: variables.a, report: x") + "  variables: {a: " + value + "}"
		c, err := config.Parse("", []byte(text), config.Flags{Endpoint: "/a", CSIAddress: "/b"})
		if err != nil {
			t.Fatal(err)
		}
		return c.Drivers[0].Policies[0].Rules.JSON
	}
	if key("true") == key("false") {
		t.Error("a reload would keep the old module")
	}
}
