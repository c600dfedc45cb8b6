package rules

import (
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"

	"github.com/csiward/csiward/internal/slice"
)

// maxParts bounds a type, of which list(map(string, int)) has four parts. CEL's checker writes each type
// out many times, and a few characters can double one, as {a: a} does.
const maxParts = 32

// shape is as much of a type as its size depends on. It is nil for a simple type, and for one that csiward declares.
type shape struct {
	// contains is set for a list, a map and an optional. Any other shape is open, as the item
	// of [] is, and takes its type from its uses.
	contains, keyed, optional bool
	key, item                 *shape
	// became is what an open shape has turned out to be.
	became *shape
}

func listOf(item *shape) *shape     { return &shape{contains: true, item: item} }
func optionalOf(item *shape) *shape { return &shape{contains: true, optional: true, item: item} }
func mapOf(key, item *shape) *shape { return &shape{contains: true, keyed: true, key: key, item: item} }

func shapeOf(t *types.Type) *shape {
	switch parts := t.Parameters(); {
	case len(parts) == 0:
		return nil
	case t.Kind() == types.MapKind:
		return mapOf(shapeOf(parts[0]), shapeOf(parts[1]))
	case t.Kind() == types.OpaqueKind:
		return optionalOf(shapeOf(parts[0]))
	default:
		return listOf(shapeOf(parts[0]))
	}
}

func (s *shape) now() *shape {
	for s != nil && s.became != nil {
		s = s.became
	}
	return s
}

// parts appends those of s, and stops once there are too many.
func (s *shape) parts(found []*shape) []*shape {
	s = s.now()
	if found = append(found, s); s == nil || !s.contains || len(found) > maxParts {
		return found
	}
	if s.keyed {
		found = s.key.parts(found)
	}
	return s.item.parts(found)
}

func (s *shape) tooLarge() bool { return len(s.parts(nil)) > maxParts }

// join makes shapes agree, as the checker does for the items of a list, and returns the largest.
func join(all ...*shape) (largest *shape) {
	for _, s := range all {
		a, b := largest.now(), s.now()
		if len(b.parts(nil)) > len(a.parts(nil)) || a == nil || b != nil && b.contains && !a.contains {
			a, b = b, a
		}
		switch largest = a; {
		case b == nil || a.tooLarge():
		case b.contains:
			join(a.key, b.key)
			join(a.item, b.item)
		case !slices.Contains(a.parts(nil), b):
			b.became = a
		}
	}
	return largest
}

// at is the shape of s[key], or with optional that of s[?key].
func (s *shape) at(key *shape, optional bool) (item *shape) {
	if s = s.now(); s != nil && s.optional {
		s, optional = s.item.now(), true
	}
	if s != nil {
		s = join(s, mapOf(key, &shape{}))
		item = s.item
	}
	if optional {
		return optionalOf(item)
	}
	return item
}

// held is the item of a list or an optional.
func (s *shape) held() *shape {
	item := &shape{}
	join(listOf(item), s)
	return item
}

// nesting finds, before an expression is checked, about how many parts its types will have.
type nesting struct {
	// named has variables, and the names that loops and cel.bind declare.
	named map[string]*shape
	seen  []*shape
}

// nestsTooDeep takes the variables that the expression uses.
func nestsTooDeep(parsed *ast.AST, variables map[string]*shape) bool {
	n := nesting{named: variables}
	n.of(parsed.Expr())
	return slices.ContainsFunc(n.seen, (*shape).tooLarge)
}

func (n *nesting) of(e ast.Expr) (s *shape) {
	switch e.Kind() { //nolint:exhaustive // a literal is simple
	case ast.IdentKind:
		s = n.named[e.AsIdent()]
	case ast.SelectKind:
		s = join(n.of(e.AsSelect().Operand()).at(nil, false), n.named[variableAt(e)])
	case ast.ListKind:
		s = listOf(join(append(slice.Map(e.AsList().Elements(), n.of), &shape{})...))
	case ast.MapKind:
		s = mapOf(&shape{}, &shape{})
		for _, entry := range e.AsMap().Entries() {
			s = mapOf(join(s.key, n.of(entry.AsMapEntry().Key())), join(s.item, n.of(entry.AsMapEntry().Value())))
		}
	case ast.StructKind:
		for _, field := range e.AsStruct().Fields() {
			n.of(field.AsStructField().Value())
		}
	case ast.CallKind:
		s = n.call(e.AsCall())
	case ast.ComprehensionKind:
		s = n.loop(e.AsComprehension())
	}
	n.seen = append(n.seen, s)
	return s
}

func (n *nesting) call(call ast.CallExpr) *shape {
	args := slice.Map(call.Args(), n.of)
	if call.IsMemberFunction() {
		args = slices.Insert(args, 0, n.of(call.Target()))
	}
	args = append(args, nil, nil, nil) // The call may have too few.
	switch name := call.FunctionName(); strings.TrimPrefix(name, "optional.") {
	case "of", "ofNonZeroValue", "none", "type":
		return optionalOf(join(append(args, &shape{})...))
	case "first", "last":
		return optionalOf(args[0].held())
	case "value", "orValue":
		return join(args[0].held(), args[1])
	case operators.Index, operators.OptIndex, operators.OptSelect:
		return args[0].at(args[1], name != operators.Index)
	case operators.In:
		if among := args[1].now(); among != nil && among.keyed {
			join(args[0], among.key)
		} else {
			join(args[0], among.held())
		}
	case operators.Equals, operators.NotEquals:
		join(args...)
	case "size", "hasValue", "join", "format", operators.LogicalAnd, operators.LogicalOr, operators.LogicalNot:
	case operators.Conditional:
		return join(args[1:]...)
	case "cel.@mapInsert":
		if len(call.Args()) == 3 {
			return join(args[0], mapOf(args[1], args[2]))
		}
		fallthrough
	default:
		return join(args...)
	}
	return nil
}

func (n *nesting) loop(loop ast.ComprehensionExpr) *shape {
	over, accumulator := n.of(loop.IterRange()).now(), n.of(loop.AccuInit())
	var first, second *shape
	switch {
	case over == nil:
	case over.keyed || loop.HasIterVar2():
		first, second = over.key, over.item
	default:
		first = over.item
	}
	for name, s := range map[string]*shape{loop.AccuVar(): accumulator, loop.IterVar(): first, loop.IterVar2(): second} {
		defer func(outer *shape) { n.named[name] = outer }(n.named[name])
		if name != "" {
			n.named[name] = s
		}
	}
	n.named[loop.AccuVar()] = join(accumulator, n.of(loop.LoopStep()))
	return n.of(loop.Result())
}
