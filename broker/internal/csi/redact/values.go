package redact

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Any reports whether the request had secrets.
func (s Secrets) Any() bool { return len(s.found) > 0 }

// Within reports whether one of the secrets stands in data as it is. It costs much less than Scrub.
func (s Secrets) Within(data []byte) bool {
	return slices.ContainsFunc(s.found, func(f secret) bool { return f.value != "" && bytes.Contains(data, []byte(f.value)) })
}

// EditValues replaces each value in the message's maps and lists of text, at any
// depth. Those are the fields that a caller or a driver fills as it likes. A list's key is "".
func EditValues(m proto.Message, edit func(key, value string) string) {
	m.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, text protoreflect.Value) bool {
				value.Map().Set(key, protoreflect.ValueOfString(edit(key.String(), text.String())))
				return true
			})
		case field.IsList():
			for i := range value.List().Len() {
				if item := value.List().Get(i); field.Message() != nil {
					EditValues(item.Message().Interface(), edit)
				} else if field.Kind() == protoreflect.StringKind {
					value.List().Set(i, protoreflect.ValueOfString(edit("", item.String())))
				}
			}
		case field.Message() != nil:
			EditValues(value.Message().Interface(), edit)
		}
		return true
	})
}
