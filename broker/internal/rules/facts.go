package rules

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"

	"github.com/csiward/csiward/plugins/policy"
)

// factOfField names the fact that fills in a field of the ABI. A field of Facts
// that is named as its fact is needs no row.
var factOfField = map[string]policy.Fact{
	"policy.Facts.target":         policy.Fact_MOUNTS,
	"policy.Facts.staging":        policy.Fact_MOUNTS,
	"policy.Facts.stage":          policy.Fact_MOUNTS,
	"policy.Facts.live_publishes": policy.Fact_MOUNTS,
	"policy.Facts.reported":       policy.Fact_REPORTED_ATTACHMENT,
	"policy.Facts.request_json":   policy.Fact_MESSAGES,
	"policy.Facts.reply_json":     policy.Fact_MESSAGES,
	"policy.Mount.health":         policy.Fact_STALENESS,
	"policy.Reply.topology":       policy.Fact_TOPOLOGY,
}

// factOf returns 0 for a field that no fact of its own fills in.
func factOf(owner *cel.Type, field string) policy.Fact {
	fact, listed := factOfField[owner.TypeName()+"."+field]
	if !listed && isFacts(owner) {
		return policy.Fact(policy.Fact_value[strings.ToUpper(field)])
	}
	return fact
}

func isFacts(t *cel.Type) bool { return t.IsExactType(abiType[policy.Facts]()) }

func needsMounts(facts []policy.Fact) bool {
	return slices.Contains(facts, policy.Fact_MOUNTS) || slices.Contains(facts, policy.Fact_DISK)
}

// selection returns the parts of a.b or a.?b.
func selection(e ast.Expr) (operand ast.Expr, field string, ok bool) {
	switch {
	case e.Kind() == ast.SelectKind:
		return e.AsSelect().Operand(), e.AsSelect().FieldName(), true
	case e.Kind() == ast.CallKind && e.AsCall().FunctionName() == operators.OptSelect:
		field, ok = textLiteral(e.AsCall().Args()[1])
		return e.AsCall().Args()[0], field, ok
	}
	return nil, "", false
}

func textLiteral(e ast.Expr) (string, bool) {
	text, ok := e.AsLiteral().(types.String)
	return string(text), ok
}

// The ABI's messages are plain Go structs without descriptors, so CEL reads
// them by reflection. A field that is added to them is seen with no work here.

func abiType[T any]() *cel.Type { return cel.ObjectType(reflect.TypeFor[T]().String()) }

// abiDeclarations declares the messages that an expression can reach, and their
// enums' values as constants, such as Code.NOT_FOUND.
func abiDeclarations() []cel.EnvOption {
	names := types.ParseStructField(protoName)
	options := []cel.EnvOption{cel.Types(
		cel.NativeTypeFor[policy.Facts](names), cel.NativeTypeFor[policy.Outcome](names), cel.NativeTypeFor[policy.Driver](names),
	)}
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type)
	visit = func(t reflect.Type) {
		if seen[t] {
			return
		}
		seen[t] = true
		switch t.Kind() { //nolint:exhaustive // other kinds hold nothing to declare
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(t.Elem())
		case reflect.Struct:
			for field := range t.Fields() {
				visit(field.Type)
			}
		case reflect.Int32:
			options = append(options, enumConstants(t)...)
		}
	}
	for _, root := range []reflect.Type{
		reflect.TypeFor[policy.Facts](), reflect.TypeFor[policy.Outcome](), reflect.TypeFor[policy.Driver](), reflect.TypeFor[policy.AccessMode](),
	} {
		visit(root)
	}
	return options
}

// enumConstants relies on the ABI's enums counting from 0 without gaps.
func enumConstants(t reflect.Type) (constants []cel.EnvOption) {
	for number := 0; ; number++ {
		value, isEnum := reflect.TypeAssert[fmt.Stringer](reflect.ValueOf(number).Convert(t))
		if !isEnum || value.String() == strconv.Itoa(number) {
			return constants
		}
		constants = append(constants, cel.Constant(t.Name()+"."+value.String(), cel.IntType, types.Int(number)))
	}
}

// protoName returns the field's name in policy.proto.
func protoName(field reflect.StructField) string {
	_, name, _ := strings.Cut(field.Tag.Get("protobuf"), "name=")
	name, _, _ = strings.Cut(name, ",")
	return name
}
