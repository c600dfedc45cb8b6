package csiyaml

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/csi/redact"
)

// Change is one field in which two messages differ.
type Change struct{ Field, Want, Got string }

// Diff returns the fields that differ, by name. Secrets are compared, but not shown.
func Diff(want, got proto.Message) []Change {
	if proto.Equal(want, got) {
		return nil
	}
	wanted, found := flatten(want), flatten(got)
	var changes []Change
	for _, field := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Keys(wanted)), slices.Collect(maps.Keys(found)))))) {
		if wanted[field] != found[field] {
			changes = append(changes, Change{shortName(field), cmp.Or(wanted[field], unset), cmp.Or(found[field], unset)})
		}
	}
	if len(changes) == 0 {
		return []Change{{"a secret's value", "(hidden)", "(another)"}}
	}
	return changes
}

const unset = "(not set)"

// leaves holds a message's values by their paths.
type leaves map[string]string

func flatten(m proto.Message) leaves {
	m = proto.Clone(m)
	redact.Message(m)
	l := leaves{}
	l.addFields("", m.ProtoReflect())
	return l
}

func (l leaves) addFields(prefix string, m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		l.add(prefix+field.JSONName(), field, value)
		return true
	})
}

func (l leaves) add(path string, field protoreflect.FieldDescriptor, value protoreflect.Value) {
	switch {
	case field.IsMap():
		for key, text := range entriesOf(value.Map()) {
			l[path+"["+quote(key)+"]"] = quote(text)
		}
	case !field.IsList():
		l.addValue(path, field, value)
	case nested(field):
		for i := range value.List().Len() {
			l.addValue(fmt.Sprintf("%s[%d]", path, i), field, value.List().Get(i))
		}
	default:
		items := make([]string, value.List().Len())
		for i := range items {
			items[i] = show(field, value.List().Get(i))
		}
		l[path] = "[" + strings.Join(items, ", ") + "]"
	}
}

func (l leaves) addValue(path string, field protoreflect.FieldDescriptor, value protoreflect.Value) {
	switch {
	case !nested(field):
		l[path] = show(field, value)
	case field.ContainingOneof() != nil:
		l[path] = "{}" // which choice was made counts, whatever it holds
		l.addFields(path+".", value.Message())
	case proto.Size(value.Message().Interface()) == 0:
		l[path] = "{}"
	default:
		l.addFields(path+".", value.Message())
	}
}

func nested(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && len(Words(field.Message())) == 0
}

func show(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch {
	case field.Message() != nil:
		return wordOf(value.Message())
	case field.Enum() != nil && field.Enum().Values().ByNumber(value.Enum()) != nil:
		return string(field.Enum().Values().ByNumber(value.Enum()).Name())
	case field.Kind() == protoreflect.StringKind:
		return quote(value.String())
	default:
		return value.String()
	}
}

var needsNoQuotes = regexp.MustCompile(`^[\w/][\w./=-]*$`)

func quote(text string) string {
	if needsNoQuotes.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

var inCapability = regexp.MustCompile(`^volumeCapabilit(?:y|ies\[0\])\.(?:mount\.)?(accessMode|fsType|mountFlags)$`)

func shortName(path string) string { return inCapability.ReplaceAllString(path, "$1") }
