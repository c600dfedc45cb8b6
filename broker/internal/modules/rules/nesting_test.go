package rules_test

import (
	"fmt"
	"strings"
	"testing"
)

// nested binds a0 to first, and each further name to next, in which @ is the name before.
func nested(count int, first, next, last string) string {
	text := "cel.bind(a0," + first + ","
	for i := 1; i <= count; i++ {
		text += fmt.Sprintf("cel.bind(a%d,%s,", i, strings.ReplaceAll(next, "@", fmt.Sprint("a", i-1)))
	}
	return text + strings.ReplaceAll(last, "@", fmt.Sprint("a", count)) + strings.Repeat(")", count+1)
}

// Unless checking is bounded, most of these never end.
func TestCheckingEndsForEveryShape(t *testing.T) {
	const deep, costly = "too deeply", "nest fewer loops"
	times := strings.Repeat
	opened, unified, indexed := "", "true", "true"
	for i := range 60 {
		opened += fmt.Sprintf("cel.bind(e%d,[],", i)
		unified += fmt.Sprintf("&&e%d==[{e%d:e%[2]d}]", i, (i+1)%60)
		indexed += fmt.Sprintf("&&e%d[e%d]==e%[2]d", i, (i+1)%60)
	}
	for name, test := range map[string]struct{ when, variables, problem string }{
		"binds":               {when: nested(30, "1", "@+1", "@>0")},
		"more binds":          {when: nested(150, "1", "@+@", "@>0")},
		"unread binds":        {when: nested(150, "1", "1", "true")},
		"binds in values":     {when: times("cel.bind(a,", 100) + "1" + times(",a+a)", 100) + ">0"},
		"binds of lists":      {when: nested(100, "[1]", "@+@", "1 in @"), problem: costly},
		"binds of maps":       {when: nested(100, "1", "{@:@}", "@==@"), problem: deep},
		"binds of dyn":        {when: nested(100, "1", "dyn({@:@})", "(true?@:@)==@"), problem: deep},
		"binds of empties":    {when: opened + unified + times(")", 60), problem: deep},
		"keys of empties":     {when: strings.ReplaceAll(opened, "[]", "{}") + indexed + times(")", 60), problem: deep},
		"nested loops":        {when: times("[1].all(a,", 100) + "true" + times(")", 100)},
		"nested wide loops":   {when: times("[1,2].all(a,", 100) + "true" + times(")", 100), problem: costly},
		"loops in a row":      {when: "[1]" + times(".map(a,a+1).filter(a,a>0)", 100) + "!=[]"},
		"loops that double":   {when: "[1]" + times(".map(a,{a:a})", 100) + "!=[]", problem: deep},
		"transforms":          {when: "{1:1}" + times(".transformMapEntry(k,v,{{k:v}:{k:v}})", 100) + "!={}", problem: deep},
		"optMap in a row":     {when: "optional.of(1)" + times(".optMap(a,a+1)", 100) + ".hasValue()"},
		"optFlatMap in a row": {when: "optional.of(1)" + times(".optFlatMap(a,optional.of(a))", 100) + ".hasValue()"},
		"nested optMap":       {when: "cel.bind(o,optional.of(1)," + times("o.optMap(a,", 12) + "1" + times(").value()", 12) + ">0)"},
		"nested optionals":    {when: times("optional.of(", 200) + "1" + times(")", 200) + ".hasValue()", problem: deep},
		"or in a row":         {when: "request.?name" + times(".or(request.?name)", 200) + ".hasValue()"},
		"defaults in loops":   {when: times(`request.?parameters.orValue({}).all(k,k!="")&&`, 30) + "true"},
		"nested lists":        {when: times("[", 200) + "1" + times("]", 200) + "!=[]", problem: deep},
		"nested maps":         {when: times("{1:", 200) + "1" + times("}", 200) + "!={}", problem: deep},
		"nested types":        {when: times("type(", 200) + "1" + times(")", 200) + "!=int", problem: deep},
		"many deep lists":     {when: "cel.bind(a," + times("[", 30) + "1" + times("]", 30) + "," + times("a==a&&", 650) + "true)"},
		"many deep maps":      {when: "cel.bind(a," + times("{1:", 15) + "1" + times("}", 15) + "," + times("a==a&&", 650) + "true)"},
		"a table":             {when: "[" + times(`{"a":["b"]},`, 300) + "{}]!=[]"},
		"sums of lists":       {when: times("[[1]]+", 240) + "[]!=[]"},
		"conditions":          {when: "(" + times("true?[[1]]:", 240) + "[])!=[]"},
		"fields of dyn":       {when: "dyn(request)" + times(".a", 240) + "==1"},
		"parentheses":         {when: times("(", 240) + "true" + times(")", 240)},
		"open parentheses":    {when: times("(a?[{", 800), problem: "when: "},
		"long patterns":       {when: `"a".matches("` + times(`[a-z]{999}`, 400) + `")`, problem: "exceeds limit"},
		"many patterns":       {when: times(`"a".matches("(a?){999}")||`, 150) + "true"},
		"variables":           {when: "variables.v199>0", variables: chained(199, "1", "@+@")},
		"variables of maps":   {when: "variables.v199!={}", variables: chained(199, "1", "{@:@}"), problem: deep},
		"variables of lists":  {when: "variables.v199!=[]", variables: chained(199, "1", "[@,@]"), problem: deep},
		"a broken variable":   {when: "variables.v199>0", variables: chained(199, "wrong", "@+@"), problem: "variables.v0: undeclared"},
	} {
		_, err := load(t, policyOf("methods: CreateVolume, report: x, when: '"+test.when+"'")+test.variables, false)
		if (err == nil) != (test.problem == "") || err != nil && !strings.Contains(err.Error(), test.problem) {
			t.Errorf("%s: got %.300v, want %q", name, err, test.problem)
		}
	}
}

func TestEmptyValuesDoNotCountAsNesting(t *testing.T) {
	dozens := func(each string) string {
		text, sum := `cel.bind(t,{"a":{"x":["1"]},"b":{}},`, "0"
		for i := range 36 {
			text, sum = text+fmt.Sprintf("cel.bind(v%d,%s,", i, each), sum+fmt.Sprintf("+size(v%d)", i)
		}
		return text + sum + ">0" + strings.Repeat(")", 37)
	}
	for _, when := range []string{
		`cel.bind(tiers, {"gold": {"iops": "9000"}, "silver": {}, "bronze": {}}, "iops" in tiers[request.name])`,
		`[{"a":"x"}` + strings.Repeat(",{}", 50) + `].exists(m, "a" in m)`,
		strings.Repeat(`[{},{}].all(m, m == {}) && `, 40) + "true",
		dozens(`t[?"a"].orValue({})`), dozens(`t.?a.?x.orValue([])`), dozens(`request.?parameters.orValue({})`),
		dozens(`{}`), dozens(`[]`), dozens(`"a" in t ? t.a : {}`), dozens(`{"a": [], "b": []}`),
		nested(36, `{"a": "b"}`, `size(@) > 0 ? @ : {}`, `@ != {}`),
	} {
		if _, err := load(t, policyOf("methods: CreateVolume, report: x, when: '"+when+"'"), false); err != nil {
			t.Errorf("%.100s: %.300v", when, err)
		}
	}
}
