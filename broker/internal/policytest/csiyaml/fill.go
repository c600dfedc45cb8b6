// Package csiyaml reads CSI messages from the YAML that people write, and says
// how two messages differ in the same words.
package csiyaml

import (
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/plugins/policy"
)

// Fill sets the fields that the mapping n names, and records each mistake at
// its node. A mapping is merged into what m holds, a list replaces it, and null
// clears it. Keys in skip are the caller's own.
func Fill(m proto.Message, n *yamldoc.Node, skip ...string) {
	message := m.ProtoReflect()
	fields := n.Fields(slices.Concat(fieldNames(message), shorthandsOf(message), skip)...)
	setFields(message, fields)
	setShorthands(m, fields)
}

func fieldNames(m protoreflect.Message) []string {
	fields := m.Descriptor().Fields()
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = fields.Get(i).JSONName()
	}
	return names
}

func setFields(m protoreflect.Message, nodes map[string]*yamldoc.Node) {
	chosen := map[protoreflect.OneofDescriptor]*yamldoc.Node{}
	for _, name := range fieldNames(m) {
		field, n := m.Descriptor().Fields().ByJSONName(name), nodes[name]
		if choice := field.ContainingOneof(); choice != nil && n.IsSet() {
			if other := chosen[choice]; other != nil {
				n.Problem("stands beside %s; keep one of them", other.Key())
			}
			chosen[choice] = n
		}
		if n != nil {
			setField(m, field, n)
		}
	}
}

func setField(m protoreflect.Message, field protoreflect.FieldDescriptor, n *yamldoc.Node) {
	switch {
	case !n.IsSet(), field.IsMap() && n.IsMapping() && n.IsEmpty():
		m.Clear(field)
	case field.IsMap():
		setEntries(m.Mutable(field).Map(), n)
	case field.IsList():
		m.Clear(field)
		list := m.Mutable(field).List()
		for _, item := range n.Items() {
			if field.Message() != nil {
				setMessage(list.AppendMutable().Message(), item)
			} else if value, ok := scalar(field, item); ok {
				list.Append(value)
			}
		}
	case field.Message() != nil:
		setMessage(m.Mutable(field).Message(), n)
	default:
		if value, ok := scalar(field, n); ok {
			m.Set(field, value)
		}
	}
}

// setEntries relies on every map in the spec being from string to string.
func setEntries(entries protoreflect.Map, n *yamldoc.Node) {
	for _, entry := range n.Entries() {
		key := protoreflect.ValueOfString(entry.Key()).MapKey()
		if !entry.IsSet() {
			entries.Clear(key)
		} else if text, ok := entry.Text(); ok {
			entries.Set(key, protoreflect.ValueOfString(text))
		}
	}
}

func setMessage(m protoreflect.Message, n *yamldoc.Node) {
	switch name := m.Descriptor().FullName(); {
	case n.IsScalar() && len(Words(m.Descriptor())) > 0:
		if word, ok := n.Word("value", Words(m.Descriptor())...); ok {
			setWord(m, word)
		}
	case n.IsScalar() && name == "google.protobuf.Timestamp":
		at, _ := Time(n)
		proto.Reset(m.Interface())
		proto.Merge(m.Interface(), timestamppb.New(at))
	case n.IsScalar() && strings.HasPrefix(string(name), "google.protobuf."):
		setField(m, m.Descriptor().Fields().ByName("value"), n) // the spec's others are wrappers
	default:
		setFields(m, n.Fields(fieldNames(m)...))
	}
}

// Time reads a date and a time with its zone.
func Time(n *yamldoc.Node) (time.Time, bool) {
	return yamldoc.As(n, "a time with its zone; write it as in 2026-01-31T08:00:00Z", func(text string) (time.Time, bool) {
		text = strings.ReplaceAll(strings.Replace(strings.ToUpper(text), "T", " ", 1), " ", "")
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if t, err := time.Parse("2006-01-0215:04:05"+zone, text); err == nil {
				return t, true
			}
		}
		return time.Time{}, false
	})
}

// Size reads a number of bytes.
func Size(n *yamldoc.Node) (int64, bool) {
	return yamldoc.As(n, "a size; write it as in 4096 or 10Gi", policy.ParseSize)
}

// Int32 reads a whole number that fits.
func Int32(n *yamldoc.Node) (int32, bool) {
	value, ok := n.Int()
	if value < math.MinInt32 || value > math.MaxInt32 {
		n.Problem("is too large; write a number up to %d", math.MaxInt32)
		return 0, false
	}
	return int32(value), ok
}

func scalar(field protoreflect.FieldDescriptor, n *yamldoc.Node) (protoreflect.Value, bool) {
	switch field.Kind() {
	case protoreflect.BoolKind:
		value, ok := n.Bool()
		return protoreflect.ValueOfBool(value), ok
	case protoreflect.Int64Kind:
		if strings.HasSuffix(string(field.Name()), "_bytes") {
			value, ok := Size(n)
			return protoreflect.ValueOfInt64(value), ok
		}
		value, ok := n.Int()
		return protoreflect.ValueOfInt64(value), ok
	case protoreflect.Int32Kind:
		value, ok := Int32(n)
		return protoreflect.ValueOfInt32(value), ok
	case protoreflect.EnumKind:
		word, ok := n.Word("value", valueNames(field.Enum())...)
		if !ok {
			return protoreflect.Value{}, false
		}
		return protoreflect.ValueOfEnum(field.Enum().Values().ByName(protoreflect.Name(word)).Number()), true
	case protoreflect.StringKind:
		text, ok := n.Text()
		return protoreflect.ValueOfString(text), ok
	default:
		n.Problem("is a field of type %s, which a case cannot set; remove it", field.Kind())
		return protoreflect.Value{}, false
	}
}
