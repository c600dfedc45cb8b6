package csiyaml

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Words returns the words that stand for a whole message of this type, if any
// do. An access mode is one enum, and a service's capability a choice of such.
func Words(m protoreflect.MessageDescriptor) []string {
	fields := m.Fields()
	if fields.Len() == 1 && fields.Get(0).Enum() != nil {
		return valueNames(fields.Get(0).Enum())[1:] // the first is UNKNOWN
	}
	var words []string
	for i := range fields.Len() {
		field := fields.Get(i)
		if field.ContainingOneof() == nil || field.Message() == nil || len(Words(field.Message())) == 0 {
			return nil
		}
		words = append(words, Words(field.Message())...)
	}
	return words
}

// SetCapabilities gives the reply of a capability call these, which must be its [Words].
func SetCapabilities(reply proto.Message, names []string) {
	m := reply.ProtoReflect()
	for _, name := range names {
		setWord(m.Mutable(m.Descriptor().Fields().ByName("capabilities")).List().AppendMutable().Message(), name)
	}
}

func setWord(m protoreflect.Message, word string) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Enum() != nil {
			m.Set(field, protoreflect.ValueOfEnum(field.Enum().Values().ByName(protoreflect.Name(word)).Number()))
		} else if slices.Contains(Words(field.Message()), word) {
			setWord(m.Mutable(field).Message(), word)
		}
	}
}

func wordOf(m protoreflect.Message) string {
	word := "UNKNOWN"
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.Enum() != nil {
			word = show(field, value)
		} else {
			word = wordOf(value.Message())
		}
		return false
	})
	return word
}

func valueNames(enum protoreflect.EnumDescriptor) []string {
	names := make([]string, enum.Values().Len())
	for i := range names {
		names[i] = string(enum.Values().Get(i).Name())
	}
	return names
}
