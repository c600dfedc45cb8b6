package redact

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// hidingPlace is a field that can hold a secret, itself or further down.
type hidingPlace struct {
	descriptor protoreflect.FieldDescriptor
	holds      content
}

type content int

const (
	nothing content = iota
	secretEntries
	secretText
	// settings are maps that a user or a driver fills, such as a volume's context.
	settings
	flags
	message
	messages
)

// hidingPlaces spares a call the walk through all its other fields.
var hidingPlaces = findHidingPlaces()

func findHidingPlaces() map[protoreflect.FullName][]hidingPlace {
	found := map[protoreflect.FullName][]hidingPlace{}
	var visit func(protoreflect.MessageDescriptor) bool
	visit = func(m protoreflect.MessageDescriptor) bool {
		if places, seen := found[m.FullName()]; seen {
			return len(places) > 0
		}
		var places []hidingPlace
		for i := range m.Fields().Len() {
			field := m.Fields().Get(i)
			// No message of the spec contains itself.
			if holds := contentOf(field); holds != nothing && (holds < message || visit(field.Message())) {
				places = append(places, hidingPlace{field, holds})
			}
		}
		found[m.FullName()] = places
		return len(places) > 0
	}
	all := (*csi.ProbeRequest)(nil).ProtoReflect().Descriptor().ParentFile().Messages()
	for i := range all.Len() {
		visit(all.Get(i))
	}
	return found
}

func contentOf(field protoreflect.FieldDescriptor) content {
	switch marked, _ := proto.GetExtension(field.Options(), csi.E_CsiSecret).(bool); {
	case marked && field.IsMap():
		return secretEntries
	case marked:
		return secretText
	case field.Name() == "volume_context", field.Name() == "publish_context", field.Name() == "parameters", field.Name() == "mutable_parameters":
		return settings
	case field.Name() == "mount_flags":
		return flags
	case field.IsMap() || field.Message() == nil:
		return nothing
	case field.IsList():
		return messages
	default:
		return message
	}
}
