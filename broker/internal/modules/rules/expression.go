package rules

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// Cost is CEL's measure, about one for each step. Rules run on the thread that
// carries all calls, so the limits are a tenth of those in Kubernetes.
const (
	maxLength       = 4096
	maxCost         = 100_000
	maxDecisionCost = 1_000_000
	// maxExpressions counts an expression once for each of its methods.
	maxExpressions = 1000
)

// At load, cost is estimated for values of these sizes. The first is CSI's limit for a string.
const (
	usualText    = 128
	usualEntries = 32
)

// loader holds what the rules of one policy share while they are checked.
type loader struct {
	list        *config.Rules
	expressions int
	problems    config.Problems
	// compiling has the variables that wait for others.
	compiling map[string]bool
	// These are set once an expression has named a fact that needs seesMounts, or the live publishes.
	needsMounts, livePublishes bool
}

// compiler checks one rule for one of its methods.
type compiler struct {
	*loader
	scope   *scope
	written *config.Rule
	method  *method.Method
	// facts are those that the rule's expressions name.
	facts []policy.Fact
}

func (c *compiler) need(fact policy.Fact) {
	if fact != 0 && !slices.Contains(c.facts, fact) {
		c.facts = append(c.facts, fact)
	}
}

// expression is one that has been checked for an event.
type expression struct {
	program cel.Program
	output  *cel.Type
	// fields has those that it names and that only some events have, also through variables, each with the index of its first use.
	fields map[string]int
}

func (x *expression) names(field string, index int) {
	if _, named := x.fields[field]; !named {
		x.fields[field] = index
	}
}

// mistake is a problem at one character of an expression.
type mistake struct {
	index   int
	message string
}

// program is for one of the rule's own expressions. It returns nil if a problem is recorded.
func (c *compiler) program(e *config.Expression, want ...*cel.Type) cel.Program {
	x := c.expression(e)
	if x == nil {
		return nil
	}
	if !slices.ContainsFunc(want, func(t *cel.Type) bool { return fits(t, x.output) }) {
		c.problems = append(c.problems, e.Problem(0, wrongType(x.output, want[0])))
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(x.fields)) {
		declared, field := fieldNamed(name)
		if message := neverSet(declared.Fact, field, c.written); message != "" {
			c.problems = append(c.problems, e.Problem(x.fields[name], message))
			return nil
		}
		c.need(declared.Fact)
		c.needsMounts = c.needsMounts || declared.NeedsMounts
		c.livePublishes = c.livePublishes || name == "Facts.live_publishes"
	}
	return x.program
}

// expression returns nil if a problem is recorded.
func (c *compiler) expression(e *config.Expression) *expression {
	if c.expressions++; c.expressions > maxExpressions {
		if c.expressions == maxExpressions+1 {
			c.problems = append(c.problems, e.Problem(0, fmt.Sprintf("a policy may have %d expressions, each counted once for each of its methods; "+
				"name fewer methods, or split the rules between several policies", maxExpressions)))
		}
		return nil
	}
	x, m := c.compile(e.Text)
	if m != nil && m.message != reported {
		c.problems = append(c.problems, e.Problem(m.index, m.message))
	}
	return x
}

func parse(env *cel.Env, text string) (*cel.Ast, *mistake) {
	if length := utf8.RuneCountInString(text); length > maxLength {
		return nil, &mistake{0, fmt.Sprintf("the expression has %d characters, and the limit is %d; move parts to variables", length, maxLength)}
	}
	parsed, issues := env.Parse(text)
	if issues.Err() != nil {
		return nil, firstMistake(text, issues, explainSyntax)
	}
	return parsed, nil
}

// firstMistake leaves out the later errors, which mostly follow from the first.
func firstMistake(text string, issues *cel.Issues, explain func(*cel.Error) string) *mistake {
	first := issues.Errors()[0]
	index, _ := common.NewTextSource(text).LocationOffset(first.Location)
	return &mistake{int(index), explain(first)}
}

func (c *compiler) compile(text string) (*expression, *mistake) {
	x := &expression{fields: map[string]int{}}
	parsed, m := parse(c.scope.env, text)
	if m != nil {
		return nil, m
	}
	env, m := c.useVariables(x, parsed.NativeRep())
	if m != nil {
		return nil, m
	}
	checked, issues := env.Check(parsed)
	if issues.Err() != nil {
		return nil, firstMistake(text, issues, func(e *cel.Error) string { return c.explain(env, text, e) })
	}
	if m := x.inspect(checked.NativeRep()); m != nil {
		return nil, m
	}
	addConditions(checked.NativeRep())
	estimate, err := env.EstimateCost(checked, usualSizes{})
	if err != nil {
		return nil, &mistake{0, err.Error()}
	}
	if estimate.Max > maxCost {
		return nil, &mistake{0, fmt.Sprintf("the expression may cost %d for lists and maps of %d entries, and the limit is %d; nest fewer loops",
			estimate.Max, usualEntries, maxCost)}
	}
	if x.program, err = env.Program(checked, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize)); err != nil {
		return nil, &mistake{0, err.Error()}
	}
	x.output = checked.OutputType()
	return x, nil
}

// fits leaves to run time what is dynamic, such as the items of an empty list.
func fits(want, got *cel.Type) bool {
	return got.Kind() == types.DynKind ||
		want.TypeName() == got.TypeName() && slices.EqualFunc(want.Parameters(), got.Parameters(), fits)
}

// usualSizes gives the estimate the sizes that CEL cannot work out.
type usualSizes struct{}

func (usualSizes) EstimateSize(node cost.AstNode) *cost.SizeEstimate { return usualSize(node.Type()) }

func usualSize(t *cel.Type) *cost.SizeEstimate {
	switch parts := t.Parameters(); {
	case t.Kind() == types.ListKind:
		return &cost.SizeEstimate{Max: usualEntries, Elem: usualSize(parts[0])}
	case t.Kind() == types.MapKind:
		return &cost.SizeEstimate{Max: usualEntries, Key: usualSize(parts[0]), Elem: usualSize(parts[1])}
	case t.TypeName() == types.OptionalType.TypeName() && len(parts) > 0:
		return &cost.SizeEstimate{Max: usualText, Elem: usualSize(parts[0])}
	}
	return &cost.SizeEstimate{Max: usualText}
}

func (usualSizes) EstimateCallCost(string, string, *cost.AstNode, []cost.AstNode) *cost.CallEstimate {
	return nil
}

// run returns an expression's value, and counts its cost.
func (in *input) run(program cel.Program) (value ref.Val, err error) {
	if in.cost <= maxDecisionCost {
		var details *cel.EvalDetails
		value, details, err = program.Eval(in)
		if spent := details.ActualCost(); spent != nil {
			in.cost += *spent
		}
	}
	_, cancelled := errors.AsType[interpreter.EvalCancelledError](err)
	switch {
	case cancelled:
		return nil, fmt.Errorf("the expression passed the cost limit of %d; have it loop over less", maxCost)
	case in.cost > maxDecisionCost:
		return nil, fmt.Errorf("the rules together passed the cost limit of %d for one decision; have them loop over less", maxDecisionCost)
	case err != nil && strings.HasPrefix(err.Error(), "no such key"):
		return nil, fmt.Errorf(`%w; test for the key with "KEY" in MAP, or write MAP[?"KEY"].orValue("")`, err)
	}
	return value, err
}
