package csiyaml

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/internal/printable"
)

// Write returns the mapping that makes [Fill] turn base into m. It leaves out
// what a case cannot state: unknown fields, and enum numbers that the spec lacks.
func Write(m, base proto.Message) *yaml.Node {
	return writeFields(m.ProtoReflect(), base.ProtoReflect())
}

// Mapping returns an empty mapping, for [Set].
func Mapping() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode} }

// Set adds a key to a mapping, unless the value is nil.
func Set(mapping *yaml.Node, key string, value *yaml.Node) {
	if value != nil {
		mapping.Content = append(mapping.Content, Text(key), value)
	}
}

// Text returns a value that is read back as this text. Text that a terminal
// cannot show is put in double quotes, where it can be escaped.
func Text(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if printable.Line(text) != text || text == "<<" {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

// Stated is Text for a value that is left out if it is empty.
func Stated(text string) *yaml.Node {
	if text == "" {
		return nil
	}
	return Text(strings.ToValidUTF8(text, "\uFFFD"))
}

// Filled returns nil for a list or a mapping with nothing in it.
func Filled(n *yaml.Node) *yaml.Node {
	if n == nil || len(n.Content) == 0 {
		return nil
	}
	return n
}

// OneLine has a list or a mapping, if there is one, written on one line.
func OneLine(n *yaml.Node) *yaml.Node {
	if n != nil {
		n.Style = yaml.FlowStyle
	}
	return n
}

// Plain returns a number, a duration or a word that needs no quotes.
func Plain(word string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: word} }

// List returns a list, on one line if it holds only single values.
func List(items ...*yaml.Node) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode, Content: items}
	if !slices.ContainsFunc(items, func(item *yaml.Node) bool { return item.Kind != yaml.ScalarNode }) {
		n.Style = yaml.FlowStyle
	}
	return n
}

func writeFields(m, base protoreflect.Message) *yaml.Node {
	mapping, fields := Mapping(), m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch choice := field.ContainingOneof(); {
		case m.Has(field) == base.Has(field) && m.Get(field).Equal(base.Get(field)):
		case m.Has(field):
			Set(mapping, field.JSONName(), writeField(field, m.Get(field), base.Get(field)))
		case choice == nil || m.WhichOneof(choice) == nil:
			Set(mapping, field.JSONName(), Plain("null"))
		}
	}
	return mapping
}

func writeField(field protoreflect.FieldDescriptor, value, base protoreflect.Value) *yaml.Node {
	switch {
	case field.IsMap():
		return writeEntries(entriesOf(value.Map()), entriesOf(base.Map()))
	case !field.IsList():
		return writeValue(field, value, base)
	}
	var items []*yaml.Node
	for i := range value.List().Len() {
		if item := writeValue(field, value.List().Get(i), value.List().NewElement()); item != nil {
			items = append(items, item)
		}
	}
	return List(items...)
}

func entriesOf(m protoreflect.Map) map[string]string {
	entries := map[string]string{}
	m.Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
		entries[key.String()] = value.String()
		return true
	})
	return entries
}

// Entries returns a map of texts as a mapping.
func Entries(entries map[string]string) *yaml.Node { return writeEntries(entries, nil) }

func writeEntries(entries, base map[string]string) *yaml.Node {
	mapping := Mapping()
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if old, had := base[key]; !had || old != entries[key] {
			Set(mapping, key, Text(entries[key]))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(base)) {
		if _, kept := entries[key]; !kept {
			Set(mapping, key, Plain("null"))
		}
	}
	return mapping
}

func writeValue(field protoreflect.FieldDescriptor, value, base protoreflect.Value) *yaml.Node {
	switch {
	case field.Message() != nil && (nested(field) || !slices.Contains(Words(field.Message()), wordOf(value.Message()))):
		return writeFields(value.Message(), base.Message())
	case field.Enum() != nil && field.Enum().Values().ByNumber(value.Enum()) == nil:
		return nil
	case field.Kind() == protoreflect.StringKind:
		return Text(value.String())
	default:
		return Plain(show(field, value))
	}
}
