package rules

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types/ref"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/internal/slice"
)

// getter gives one value of a rule. After an error, which it leaves in the
// input, the value is the zero one.
type getter[T any] func(*input) T

func constant[T any](value T) getter[T] { return func(*input) T { return value } }

// evaluated compiles an expression. key names it in an error at run time.
func evaluated[T any](c *compiler, key string, e *config.Expression, convert func(ref.Val) (T, error), want ...*cel.Type) getter[T] {
	program := c.program(e, want...)
	return func(in *input) (value T) {
		result, err := in.run(program)
		if err == nil {
			value, err = convert(result)
		}
		if err != nil {
			in.fail(fmt.Errorf("%s: %s: %w", in.rule, key, err))
		}
		return value
	}
}

func native[T any](v ref.Val) (T, error) {
	if value, ok := v.Value().(T); ok {
		return value, nil
	}
	converted, err := v.ConvertToNative(reflect.TypeFor[T]())
	value, _ := converted.(T)
	return value, err
}

func single[T any](c *compiler, key string, v config.Value[T], want *cel.Type) getter[T] {
	if v.CEL == nil {
		return constant(v.Literal)
	}
	return evaluated(c, key, v.CEL, native[T], want)
}

func (c *compiler) texts(key string, v config.List) getter[[]string] {
	if v.CEL != nil {
		return evaluated(c, key, v.CEL, native[[]string], cel.ListType(cel.StringType))
	}
	return all(slice.Map(v.Literal, func(item config.Value[string]) getter[string] { return single(c, key, item, cel.StringType) }))
}

func all[T any](items []getter[T]) getter[[]T] {
	return func(in *input) []T { return slice.Map(items, func(item getter[T]) T { return item(in) }) }
}

func (c *compiler) mapping(key string, v config.Map) getter[map[string]string] {
	if v.CEL != nil {
		return evaluated(c, key, v.CEL, native[map[string]string], cel.MapType(cel.StringType, cel.StringType))
	}
	names := slices.Sorted(maps.Keys(v.Literal))
	entries := slice.Map(names, func(name string) getter[string] { return single(c, key+"."+name, v.Literal[name], cel.StringType) })
	return func(in *input) map[string]string {
		values := make(map[string]string, len(names))
		for i, name := range names {
			values[name] = entries[i](in)
		}
		return values
	}
}

// At load, a rule's edits are tried on the guards with standIn for what an
// expression will give. It is a valid flag, key and segment.
const standIn = "x"

func sampleList(v config.List) []string {
	if v.CEL != nil {
		return []string{standIn}
	}
	return slice.Map(v.Literal, sampleText)
}

func sampleMap(v config.Map) map[string]string {
	if v.CEL != nil {
		return map[string]string{standIn: standIn}
	}
	sample := map[string]string{}
	for key, entry := range v.Literal {
		sample[key] = sampleText(entry)
	}
	return sample
}

func sampleText(v config.Value[string]) string {
	if v.CEL != nil {
		return standIn
	}
	return v.Literal
}
