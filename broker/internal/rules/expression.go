package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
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
	base        *cel.Env
	envs        map[event]*cel.Env
	expressions int
	problems    config.Problems
	// livePublishes is set once an expression has named that fact.
	livePublishes bool
}

func newLoader(base *cel.Env) *loader { return &loader{base: base, envs: map[event]*cel.Env{}} }

// compiler checks one rule for one of its methods.
type compiler struct {
	*loader
	written *config.Rule
	method  *method.Method
	// facts are those that the rule's expressions name.
	facts []policy.Fact
}

func (c *compiler) need(fact policy.Fact) {
	if !slices.Contains(c.facts, fact) {
		c.facts = append(c.facts, fact)
	}
}

func (c *compiler) env() (env *cel.Env, err error) {
	at := event{c.method.Name, c.written.After}
	if c.envs[at] == nil {
		c.envs[at], err = envFor(c.base, c.method, at.after)
	}
	return c.envs[at], err
}

// mistake is a problem at one character of an expression.
type mistake struct {
	index   int
	message string
}

// program returns nil if it has recorded a problem.
func (c *compiler) program(e *config.Expression, want ...*cel.Type) cel.Program {
	if c.expressions++; c.expressions > maxExpressions {
		if c.expressions == maxExpressions+1 {
			c.problems = append(c.problems, e.Problem(0, fmt.Sprintf("a policy may have %d expressions, each counted once for each of its methods; "+
				"name fewer methods, or split the rules between several policies", maxExpressions)))
		}
		return nil
	}
	program, m := c.compile(e.Text, want)
	if m != nil {
		c.problems = append(c.problems, e.Problem(m.index, m.message))
	}
	return program
}

func (c *compiler) compile(text string, want []*cel.Type) (cel.Program, *mistake) {
	if length := utf8.RuneCountInString(text); length > maxLength {
		return nil, &mistake{0, fmt.Sprintf("the expression has %d characters, and the limit is %d; split it between several rules", length, maxLength)}
	}
	env, err := c.env()
	if err != nil {
		return nil, &mistake{0, err.Error()}
	}
	source := common.NewTextSource(text)
	checked, issues := env.CompileSource(source)
	if issues.Err() != nil {
		// Later errors mostly follow from the first.
		first := issues.Errors()[0]
		index, _ := source.LocationOffset(first.Location)
		return nil, &mistake{int(index), c.explain(env, text, first)}
	}
	if got := checked.OutputType(); !slices.ContainsFunc(want, func(t *cel.Type) bool { return fits(t, got) }) {
		return nil, &mistake{0, wrongType(got, want[0])}
	}
	if m := c.inspect(checked.NativeRep()); m != nil {
		return nil, m
	}
	estimate, err := env.EstimateCost(checked, usualSizes{})
	if err != nil {
		return nil, &mistake{0, err.Error()}
	}
	if estimate.Max > maxCost {
		return nil, &mistake{0, fmt.Sprintf("the expression may cost %d for lists and maps of %d entries, and the limit is %d; nest fewer loops",
			estimate.Max, usualEntries, maxCost)}
	}
	program, err := env.Program(checked, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, &mistake{0, err.Error()}
	}
	return program, nil
}

// fits leaves to run time what is dynamic, such as the items of an empty list.
func fits(want, got *cel.Type) bool {
	return got.Kind() == types.DynKind ||
		want.TypeName() == got.TypeName() && slices.EqualFunc(want.Parameters(), got.Parameters(), fits)
}

// inspect notes the facts that an expression names, and checks its literal sizes.
func (c *compiler) inspect(checked *ast.AST) *mistake {
	at := func(e ast.Expr, message string) *mistake {
		place, _ := checked.SourceInfo().GetOffsetRange(e.ID())
		return &mistake{int(place.Start), message}
	}
	for _, e := range ast.MatchDescendants(ast.NavigateAST(checked), ast.AllMatcher()) {
		if operand, field, ok := selection(e); ok {
			owner := checked.GetType(operand.ID())
			if owner.TypeName() == types.OptionalType.TypeName() {
				owner = owner.Parameters()[0]
			}
			switch fact := factOf(owner, field); {
			case fact == policy.Fact_NOTES:
				return at(e, "rules keep no notes; write a module for that")
			case fact != 0:
				c.need(fact)
				c.livePublishes = c.livePublishes || field == "live_publishes"
			case isFacts(owner):
				return at(e, "rules cannot read facts."+field)
			}
		}
		if isFacts(e.Type()) && !selectedFrom(e) {
			return at(e, "name one field of facts, such as facts.past, so that only that one is gathered")
		}
		if e.Kind() == ast.CallKind && e.AsCall().FunctionName() == "quantity" {
			text, literal := textLiteral(e.AsCall().Args()[0])
			if _, ok := policy.ParseSize(text); literal && !ok {
				return at(e.AsCall().Args()[0], notASize(text))
			}
		}
	}
	return nil
}

func selectedFrom(e ast.NavigableExpr) bool {
	parent, ok := e.Parent()
	if ok {
		_, _, ok = selection(parent)
	}
	return ok
}

// usualSizes gives the estimate the sizes that CEL cannot work out.
type usualSizes struct{}

func (usualSizes) EstimateSize(node cost.AstNode) *cost.SizeEstimate {
	if kind := node.Type().Kind(); kind == types.ListKind || kind == types.MapKind {
		return &cost.SizeEstimate{Max: usualEntries}
	}
	return &cost.SizeEstimate{Max: usualText}
}

func (usualSizes) EstimateCallCost(string, string, *cost.AstNode, []cost.AstNode) *cost.CallEstimate {
	return nil
}

// eval returns nil once the decision has an error.
func (in *input) eval(program cel.Program, key string) ref.Val {
	if in.err != nil {
		return nil
	}
	value, details, err := program.Eval(in)
	if spent := details.ActualCost(); spent != nil {
		in.cost += *spent
	}
	_, cancelled := errors.AsType[interpreter.EvalCancelledError](err)
	switch {
	case cancelled:
		in.fail(fmt.Errorf("%s: the expression passed the cost limit of %d; have it loop over less", key, maxCost))
	case err != nil && strings.HasPrefix(err.Error(), "no such key"):
		in.fail(fmt.Errorf(`%s: %w; test for the key with "KEY" in MAP, or write MAP[?"KEY"].orValue("")`, key, err))
	case err != nil:
		in.fail(fmt.Errorf("%s: %w", key, err))
	case in.cost > maxDecisionCost:
		in.fail(fmt.Errorf("%s: the rules together passed the cost limit of %d for one decision; have them loop over less", key, maxDecisionCost))
	default:
		return value
	}
	return nil
}
