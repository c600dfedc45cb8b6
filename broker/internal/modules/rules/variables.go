package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
)

// To CEL a variable is one name with a dot in it, so each has its own type and is evaluated only when it is read.
const variablePrefix = "variables."

// variableAt returns variables.NAME if e is that, and else "".
func variableAt(e ast.Expr) string {
	if e.Kind() != ast.SelectKind || e.AsSelect().IsTestOnly() || e.AsSelect().Operand().AsIdent()+"." != variablePrefix {
		return ""
	}
	return variablePrefix + e.AsSelect().FieldName()
}

// reported stands for a mistake in a variable, which has its own problem.
const reported = ""

// useVariables compiles those that an expression names, and returns an environment that has them.
func (c *compiler) useVariables(x *expression, parsed *ast.AST) (*cel.Env, *mistake) {
	var declared []cel.EnvOption
	shapes := map[string]*shape{}
	for _, e := range nodes(parsed) {
		name := variableAt(e)
		if _, done := shapes[name]; name == "" || done {
			continue
		}
		v, m := c.variable(name, indexOf(parsed, e))
		if m != nil {
			return nil, m
		}
		for field := range v.fields {
			x.names(field, indexOf(parsed, e))
		}
		declared, shapes[name] = append(declared, cel.Variable(name, v.output)), shapeOf(v.output)
	}
	if nestsTooDeep(parsed, shapes) {
		return nil, &mistake{0, "the expression nests lists, maps or optional values too deeply; flatten them, or move parts to variables"}
	}
	if len(declared) == 0 {
		return c.scope.env, nil
	}
	env, err := c.scope.env.Extend(declared...)
	if err != nil {
		return nil, &mistake{0, err.Error()}
	}
	return env, nil
}

// variable compiles one at its first use for an event. Their order does not count, since tools such as Helm sort a mapping.
func (c *compiler) variable(name string, index int) (*expression, *mistake) {
	short := strings.TrimPrefix(name, variablePrefix)
	switch written := c.list.Variables[short]; {
	case len(c.list.Variables) == 0:
		return nil, &mistake{index, "the policy has no variables; add variables: {" + short + ": EXPRESSION} beside its rules"}
	case written == nil:
		return nil, &mistake{index, yamldoc.Unknown("unknown variable", short, slices.Sorted(maps.Keys(c.list.Variables)))}
	case c.compiling[name]:
		return nil, &mistake{index, name + " depends on itself; take it out of one of the variables that it uses"}
	default:
		if _, tried := c.scope.variables[name]; !tried {
			c.compiling[name] = true
			c.scope.variables[name] = c.expression(written)
			delete(c.compiling, name)
		}
	}
	if v := c.scope.variables[name]; v != nil {
		return v, nil
	}
	return nil, &mistake{index, reported}
}

// variable evaluates one at most once for a decision. Its error is a value, which counts only if a result depends on it.
func (in *input) variable(name string) ref.Val {
	if value, done := in.values[name]; done {
		return value
	}
	value, err := in.run(in.variables[name].program)
	// CEL joins and nests lists at no cost, so variables that each use the last twice could outgrow any limit.
	if err == nil && types.NewSizeCalculator(types.SizeCalculatorMaxDepth(maxParts), types.SizeCalculatorMaxTraversal(maxCost)).AggregateSize(value) > maxCost {
		err = fmt.Errorf("its value has over %d items; have it hold less", maxCost)
	}
	if err != nil {
		if !strings.HasPrefix(err.Error(), variablePrefix) { // the first to fail is named, and not all that use it
			err = fmt.Errorf("%s: %w", name, err)
		}
		value = types.WrapErr(err)
	}
	if in.values == nil {
		in.values = map[string]ref.Val{}
	}
	in.values[name] = value
	return value
}
