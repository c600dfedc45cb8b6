package rules

import (
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// maxParts bounds a type, of which list(map(string, int)) has four parts. CEL's checker writes each type
// out many times, and a few characters can double one, as {a: a} does.
const maxParts = 32

func partsOf(t *types.Type) int {
	parts := 1
	for _, parameter := range t.Parameters() {
		parts += partsOf(parameter)
	}
	return parts
}

// nesting finds, before an expression is checked, about how many parts its types can have.
type nesting struct {
	// named has the parts of variables, and of the names that loops and cel.bind declare.
	named map[string]int
	most  int
	// An empty list, map or optional takes its type from its uses. Behind a name those can be anywhere,
	// so it has the assumed parts. open counts such values.
	assumed, open int
}

// nestsTooDeep takes the parts of the variables that the expression uses.
func nestsTooDeep(parsed *ast.AST, variables map[string]int) bool {
	n := nesting{named: variables, assumed: 1}
	// Each open value may take the type of one that holds another.
	for round := 0; round <= n.open && n.most <= maxParts; round++ {
		n.open = 0
		n.parts(parsed.Expr(), false)
		n.assumed = n.most
	}
	return n.most > maxParts
}

func (n *nesting) parts(e ast.Expr, named bool) int {
	largest := func(all ...ast.Expr) int {
		if len(all) == 0 && named {
			n.open++
			return n.assumed
		}
		parts := 1
		for _, part := range all {
			parts = max(parts, n.parts(part, named))
		}
		return parts
	}
	parts := 1
	switch e.Kind() { //nolint:exhaustive // a literal has one
	case ast.IdentKind:
		parts = n.named[e.AsIdent()]
	case ast.SelectKind:
		parts = max(largest(e.AsSelect().Operand()), n.named[variableAt(e)])
	case ast.ListKind:
		parts += largest(e.AsList().Elements()...)
	case ast.MapKind:
		var keys, values []ast.Expr
		for _, entry := range e.AsMap().Entries() {
			keys, values = append(keys, entry.AsMapEntry().Key()), append(values, entry.AsMapEntry().Value())
		}
		parts += largest(keys...) + largest(values...)
	case ast.StructKind:
		for _, field := range e.AsStruct().Fields() {
			largest(field.AsStructField().Value())
		}
	case ast.CallKind:
		call := e.AsCall()
		if args := call.Args(); call.FunctionName() == "orValue" && n.declared(call.Target()) ||
			call.FunctionName() == operators.Conditional && slices.ContainsFunc(args[1:], n.declared) {
			named = false // an empty default takes the type of what it stands in for
		}
		parts = callParts(call, largest)
	case ast.ComprehensionKind:
		parts = n.loopParts(e.AsComprehension(), named)
	}
	parts = min(max(parts, 1), maxParts+1)
	n.most = max(n.most, parts)
	return parts
}

// declared reports whether e is a part of something like request, whose type is settled.
func (n *nesting) declared(e ast.Expr) bool {
	if operand, _, ok := selection(e); ok {
		return n.declared(operand)
	}
	if name := e.AsCall().FunctionName(); name == operators.Index || name == operators.OptIndex {
		return n.declared(e.AsCall().Args()[0])
	}
	return e.Kind() == ast.IdentKind && n.named[e.AsIdent()] == 0
}

func callParts(call ast.CallExpr, largest func(...ast.Expr) int) int {
	switch name, args := call.FunctionName(), call.Args(); {
	case slices.Contains([]string{"of", "ofNonZeroValue", "none", "type"}, name[strings.LastIndex(name, ".")+1:]):
		return 1 + largest(args...)
	case name == "value" && call.IsMemberFunction():
		return largest(call.Target()) - 1
	case name == operators.Conditional && args[2].AsCall().FunctionName() == "optional.none": // as optMap writes it
		return largest(args[:2]...)
	case name == "cel.@mapInsert" && len(args) == 3:
		return 1 + largest(args[1]) + largest(args[2])
	case call.IsMemberFunction():
		return largest(append(slices.Clone(args), call.Target())...)
	default:
		return largest(args...)
	}
}

func (n *nesting) loopParts(loop ast.ComprehensionExpr, named bool) int {
	// A loop's own accumulator is out of reach of what is written, and cel.bind has no range.
	accumulator, item := n.parts(loop.AccuInit(), !strings.HasPrefix(loop.AccuVar(), "@result")), 1
	if loop.IterVar() != "#unused" {
		item = n.parts(loop.IterRange(), true) - 1
	}
	// A name that hides another keeps the larger count, which holds for both.
	for name, parts := range map[string]int{loop.AccuVar(): accumulator, loop.IterVar(): item, loop.IterVar2(): item} {
		defer func(outer int) { n.named[name] = outer }(n.named[name])
		n.named[name] = max(n.named[name], parts)
	}
	n.named[loop.AccuVar()] = max(accumulator, n.parts(loop.LoopStep(), named))
	return n.parts(loop.Result(), named)
}
