package config

import (
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/internal/slice"
)

// value is a kind of value: how the parser reads it, and how the schema
// describes it. Read records its own problems.
type value[T any] struct {
	schema schema
	read   func(*yamldoc.Node) (T, bool)
}

// key declares one key of a mapping, for the parser and for the schema.
type key struct {
	name, help string
	schema     schema
	read       func(*yamldoc.Node)

	required bool
	// filled is set where a key without a value is an error and not the default,
	// because the default would reach further than the writer meant.
	filled bool
	// needs lists the keys of which one must stand beside this one.
	needs []string
}

// declare returns a key whose value is stored in target, if it is good.
func declare[T any](name string, target *T, v value[T], help string) key {
	return key{name: name, help: help, schema: v.schema, read: func(n *yamldoc.Node) {
		if read, ok := v.read(n); ok {
			*target = read
		}
	}}
}

func (k key) require() key { k.required = true; return k }

func (k key) notEmpty() key {
	k.filled, k.schema.MinItems, k.schema.MinProperties = true, 1, 1
	return k
}

func (k key) onlyWith(names ...string) key { k.needs = names; return k }

func names(keys []key) []string {
	return slice.Map(keys, func(k key) string { return k.name })
}

// fields holds a mapping's entries under their declared names.
type fields map[string]*yamldoc.Node

func (f fields) set(names ...string) []string {
	return slice.Filter(names, func(name string) bool { return f[name].IsSet() })
}

// fill reads a flag in place of a key that the file leaves out.
func (f fields) fill(keys []key, name string, flag *yamldoc.Node) {
	if !f[name].IsSet() && flag.IsSet() {
		f[name] = flag
		keys[slices.Index(names(keys), name)].read(flag)
	}
}

// readKeys reads a mapping into the keys' targets, and hands its other entries to unknown.
func readKeys(n *yamldoc.Node, keys []key, unknown func(entry *yamldoc.Node, valid []string)) fields {
	valid := names(keys)
	found, others := n.Split(valid...)
	for _, entry := range others {
		unknown(entry, valid)
	}
	for _, k := range keys {
		switch entry := found[k.name]; {
		case entry != nil && k.filled && entry.IsEmpty():
			entry.Problem("is empty; give it a value, or remove the key")
		case !entry.IsSet():
			if k.required && n.IsMapping() {
				n.Problem("%s is missing; add it. %s", k.name, k.help)
			}
		case len(k.needs) > 0 && len(fields(found).set(k.needs...)) == 0:
			entry.Problem("applies only to a policy with %s; remove it, or indent it under settings if it is one of those", strings.Join(k.needs, " or "))
		default:
			k.read(entry)
		}
	}
	return found
}

// object is a mapping with the given keys.
func object[T any](r reader, keys func(*T) []key) value[T] {
	return value[T]{objectSchema(keys(new(T))), func(n *yamldoc.Node) (T, bool) {
		var target T
		before := r.doc.Count()
		readKeys(n, keys(&target), r.unknownKey)
		return target, r.doc.Count() == before
	}}
}

// listOf is a list, or a single value that stands for a list of one.
func listOf[T any](item value[T]) value[[]T] {
	return value[[]T]{listSchema(item.schema), func(n *yamldoc.Node) ([]T, bool) { return yamldoc.Each(n, item.read), true }}
}

// boundedList refuses a longer list before it reads any entry.
func boundedList[T any](limit int, item value[T]) value[[]T] {
	list := listOf(item)
	return value[[]T]{list.schema, func(n *yamldoc.Node) ([]T, bool) {
		if n.IsList() && len(n.Items()) > limit {
			n.Problem("has %d entries, and the limit is %d; remove some", len(n.Items()), limit)
			return nil, false
		}
		return list.read(n)
	}}
}

// mapOf is a mapping whose keys are the user's own.
func mapOf[T any](each value[T]) value[map[string]T] {
	return value[map[string]T]{schema{Type: []string{"object"}, AdditionalProperties: &each.schema}, func(n *yamldoc.Node) (map[string]T, bool) {
		values, good := map[string]T{}, true
		for _, entry := range n.Entries() {
			read, ok := each.read(entry)
			values[entry.Key()], good = read, good && ok
		}
		return values, good
	}}
}

// except is v without the values that are bad. The problem may name the value with one %s.
func except[T any](v value[T], bad func(T) bool, problem string) value[T] {
	return value[T]{v.schema, func(n *yamldoc.Node) (T, bool) {
		read, ok := v.read(n)
		if ok && bad(read) {
			written, _ := n.Text()
			n.Problem("%s", strings.Replace(problem, "%s", yamldoc.Quote(written), 1))
			return *new(T), false
		}
		return read, ok
	}}
}

// convert is v with its good values passed through to.
func convert[T, U any](v value[T], to func(T) U) value[U] {
	return value[U]{v.schema, func(n *yamldoc.Node) (U, bool) {
		read, ok := v.read(n)
		if !ok {
			return *new(U), false
		}
		return to(read), true
	}}
}

func pointer[T any](v value[T]) value[*T] { return convert(v, func(read T) *T { return &read }) }

// scalar is a single value that parse accepts; want completes "… is not".
func scalar[T any](s schema, want string, parse func(string) (T, bool)) value[T] {
	return value[T]{s, func(n *yamldoc.Node) (T, bool) { return yamldoc.As(n, want, parse) }}
}

// choice is one of some words, in any spelling.
func choice(noun string, words ...string) value[string] {
	return value[string]{enumSchema(words), func(n *yamldoc.Node) (string, bool) { return n.Word(noun, words...) }}
}
