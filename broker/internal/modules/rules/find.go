package rules

import (
	"math"
	"regexp"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
)

// maxPattern bounds the steps of a compiled regular expression, of which x{1000} has a thousand.
const maxPattern = 10_000

// finders is a library with TEXT.find(PATTERN), TEXT.findAll(PATTERN) and TEXT.findAll(PATTERN, MOST).
type finders struct{}

// A finder takes all the arguments of its call.
type finder func(pattern *regexp.Regexp, text string, args []ref.Val) ref.Val

func find(pattern *regexp.Regexp, text string, _ []ref.Val) ref.Val {
	return types.String(pattern.FindString(text))
}

func findAll(pattern *regexp.Regexp, text string, args []ref.Val) ref.Val {
	most := types.Int(-1)
	if len(args) > 2 {
		var ok bool
		if most, ok = args[2].(types.Int); !ok {
			return types.MaybeNoSuchOverloadErr(args[2])
		}
	}
	return types.NewStringList(types.DefaultTypeAdapter, pattern.FindAllString(text, int(min(max(most, -1), math.MaxInt32))))
}

func (f finder) with(pattern *regexp.Regexp, args []ref.Val) ref.Val {
	text, ok := args[0].(types.String)
	if !ok {
		return types.MaybeNoSuchOverloadErr(args[0])
	}
	return f(pattern, string(text), args)
}

func (f finder) call(args ...ref.Val) ref.Val {
	written, _ := args[1].(types.String) // CEL has checked that
	pattern, err := types.CompileRegexWithLimit(string(written), maxPattern)
	if err != nil {
		return types.WrapErr(err)
	}
	return f.with(pattern, args)
}

// precompiled has a literal pattern compiled at load.
func (f finder) precompiled(name string) *interpreter.RegexOptimization {
	return &interpreter.RegexOptimization{Function: name, RegexIndex: 1, Factory: func(call interpreter.InterpretableCall, written string) (interpreter.InterpretableCall, error) {
		pattern, err := types.CompileRegexWithLimit(written, maxPattern)
		if err != nil {
			return nil, err
		}
		return interpreter.NewCall(call.ID(), name, call.OverloadID(), call.Args(), func(args ...ref.Val) ref.Val { return f.with(pattern, args) }), nil
	}}
}

func (finders) ProgramOptions() []cel.ProgramOption {
	return []cel.ProgramOption{cel.OptimizeRegex(finder(find).precompiled("find"), finder(findAll).precompiled("findAll"))}
}

func (finders) CompileOptions() []cel.EnvOption {
	text, all := cel.StringType, cel.FunctionBinding(finder(findAll).call)
	// As for matches, the cost is the text's length times the pattern's.
	search := cost.EvalCost(cost.Mul(cost.Scale(cost.Sum(cost.Target(), cost.Const(1)), cost.StringTraversalCostFactor), cost.Scale(cost.Arg(0), cost.RegexStringLengthCostFactor)))
	return []cel.EnvOption{
		cel.Function("find", cel.MemberOverload("find", []*cel.Type{text, text}, text, cel.FunctionBinding(finder(find).call))),
		cel.Function("findAll",
			cel.MemberOverload("find_all", []*cel.Type{text, text}, cel.ListType(text), all),
			cel.MemberOverload("find_some", []*cel.Type{text, text, cel.IntType}, cel.ListType(text), all)),
		cel.CostModel(cost.MemberOverload("find", search), cost.MemberOverload("find_all", search), cost.MemberOverload("find_some", search)),
	}
}
