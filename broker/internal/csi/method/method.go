// Package method is the one table of what the broker knows of each CSI method.
package method

import (
	"slices"
	"unicode/utf8"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/csiward/csiward/plugins/policy"
)

// Method is one unary CSI method. Streams and unknown methods have none.
type Method struct {
	// Name is the bare name, and Path the gRPC one: /csi.v1.Node/NodeGetInfo.
	Name, Path string
	Kind       policy.Kind
	// Node is set for the methods of the Node service.
	Node bool
	// Subject is the stage, publish or attachment that the call sets up or tears down, if any.
	Subject Subject
	// Opposite undoes this call, or is undone by it. Set where Subject is.
	Opposite *Method
	// Delete is set for calls that destroy data.
	Delete bool
	// Creates and Deletes say what the call makes or destroys, if anything.
	Creates, Deletes Subject
	// Cached is set for calls answered from the copy read on connecting.
	Cached bool

	request, reply protoreflect.MessageType
}

// Subject is a thing that one call makes and another removes.
type Subject string

// The subjects. The values are stored in the journal.
const (
	Stage   Subject = "stage"
	Publish Subject = "publish"
	Attach  Subject = "attach"

	Volume        Subject = "volume"
	Snapshot      Subject = "snapshot"
	GroupSnapshot Subject = "group-snapshot"
)

// classify says what a method does. What is not listed changes nothing.
func classify(name string) Method {
	switch name {
	case policy.Probe:
		return Method{Kind: policy.Kind_IDENTITY}
	case policy.GetPluginInfo, policy.GetPluginCapabilities, policy.ControllerGetCapabilities,
		policy.GroupControllerGetCapabilities, policy.NodeGetCapabilities:
		return Method{Kind: policy.Kind_IDENTITY, Cached: true}
	case policy.ListVolumes, policy.ListSnapshots, policy.ControllerListVolumeHealth:
		return Method{Kind: policy.Kind_LIST}
	case policy.NodeStageVolume:
		return Method{Kind: policy.Kind_CHANGE, Subject: Stage}
	case policy.NodeUnstageVolume:
		return Method{Kind: policy.Kind_TEARDOWN, Subject: Stage}
	case policy.NodePublishVolume:
		return Method{Kind: policy.Kind_CHANGE, Subject: Publish}
	case policy.NodeUnpublishVolume:
		return Method{Kind: policy.Kind_TEARDOWN, Subject: Publish}
	case policy.ControllerPublishVolume:
		return Method{Kind: policy.Kind_CHANGE, Subject: Attach}
	case policy.ControllerUnpublishVolume:
		return Method{Kind: policy.Kind_TEARDOWN, Subject: Attach}
	case policy.CreateVolume:
		return Method{Kind: policy.Kind_CHANGE, Creates: Volume}
	case policy.DeleteVolume:
		return Method{Kind: policy.Kind_CHANGE, Deletes: Volume}
	case policy.CreateSnapshot:
		return Method{Kind: policy.Kind_CHANGE, Creates: Snapshot}
	case policy.DeleteSnapshot:
		return Method{Kind: policy.Kind_CHANGE, Deletes: Snapshot}
	case policy.CreateVolumeGroupSnapshot:
		return Method{Kind: policy.Kind_CHANGE, Creates: GroupSnapshot}
	case policy.DeleteVolumeGroupSnapshot:
		return Method{Kind: policy.Kind_CHANGE, Deletes: GroupSnapshot}
	case policy.ControllerExpandVolume, policy.ControllerModifyVolume, policy.NodeExpandVolume:
		return Method{Kind: policy.Kind_CHANGE}
	default:
		return Method{Kind: policy.Kind_READ}
	}
}

var all, index = build()

func build() ([]*Method, map[string]*Method) {
	var methods []*Method
	index := map[string]*Method{}
	services := (*csi.ProbeRequest)(nil).ProtoReflect().Descriptor().ParentFile().Services()
	for i := range services.Len() {
		service := services.Get(i)
		for j := range service.Methods().Len() {
			if rpc := service.Methods().Get(j); !rpc.IsStreamingServer() && !rpc.IsStreamingClient() {
				m := describe(service, rpc)
				methods = append(methods, m)
				index[m.Name], index[m.Path] = m, m
			}
		}
	}
	for _, m := range methods {
		for _, other := range methods {
			if m.Subject != "" && other.Subject == m.Subject && other != m {
				m.Opposite = other
			}
		}
	}
	return methods, index
}

func describe(service protoreflect.ServiceDescriptor, rpc protoreflect.MethodDescriptor) *Method {
	m := classify(string(rpc.Name()))
	m.Name, m.Path = string(rpc.Name()), "/"+string(service.FullName())+"/"+string(rpc.Name())
	m.Node, m.Delete = service.Name() == "Node", m.Deletes != ""
	// Both lookups succeed: the types are registered by the file being walked.
	m.request, _ = protoregistry.GlobalTypes.FindMessageByName(rpc.Input().FullName())
	m.reply, _ = protoregistry.GlobalTypes.FindMessageByName(rpc.Output().FullName())
	return &m
}

// Find returns the method with this bare name or gRPC path, or nil.
func Find(nameOrPath string) *Method { return index[nameOrPath] }

// All returns the methods in the spec's order.
func All() []*Method { return slices.Clone(all) }

// Names returns the bare names in the spec's order.
func Names() []string {
	names := make([]string, len(all))
	for i, m := range all {
		names[i] = m.Name
	}
	return names
}

// Changes reports whether the call changes state.
func (m *Method) Changes() bool { return m.Kind == policy.Kind_CHANGE || m.Teardown() }

// Teardown reports whether the call is an unpublish, an unstage or a detach.
func (m *Method) Teardown() bool { return m.Kind == policy.Kind_TEARDOWN }

// SetsUp reports whether the call is a stage, a publish or an attach.
func (m *Method) SetsUp() bool { return m.Subject != "" && !m.Teardown() }

// Irreversible reports whether the call creates, deletes or grows something at the storage backend.
// No pod that has its volumes waits for one.
func (m *Method) Irreversible() bool {
	return m.Creates != "" || m.Delete || m.Name == policy.ControllerExpandVolume
}

// NeedsCaller reports whether the call is an attach, a detach or a delete. Once
// its caller has gone, another replica may have decided the opposite (G7).
func (m *Method) NeedsCaller() bool { return m.Subject == Attach || m.Delete }

// SurvivesBrokenPolicy reports whether the call goes on whatever a policy's onError says (G9).
func (m *Method) SurvivesBrokenPolicy() bool { return m.Teardown() || m.Kind == policy.Kind_IDENTITY }

// Has reports whether the request has a top-level field with one of the names.
func (m *Method) Has(names ...protoreflect.Name) bool {
	fields := m.request.Descriptor().Fields()
	return slices.ContainsFunc(names, func(name protoreflect.Name) bool { return fields.ByName(name) != nil })
}

// NewRequest returns an empty request of this method.
func (m *Method) NewRequest() proto.Message { return m.request.New().Interface() }

// NewReply returns an empty reply of this method.
func (m *Method) NewReply() proto.Message { return m.reply.New().Interface() }

// RequestText reads one top-level text field of an encoded request, and decodes nothing else.
// It returns "" if the field is missing or malformed.
func (m *Method) RequestText(body []byte, name protoreflect.Name) string {
	return textField(m.request, body, name)
}

// ReplyText is RequestText for a reply.
func (m *Method) ReplyText(body []byte, name protoreflect.Name) string {
	return textField(m.reply, body, name)
}

func textField(kind protoreflect.MessageType, body []byte, name protoreflect.Name) string {
	field := kind.Descriptor().Fields().ByName(name)
	var text []byte
	for field != nil && len(body) > 0 {
		number, wireType, size := protowire.ConsumeField(body)
		if size < 0 {
			return ""
		}
		if number == field.Number() && wireType == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(body)
			text, _ = protowire.ConsumeBytes(body[tagSize:])
		}
		body = body[size:]
	}
	if !utf8.Valid(text) {
		return ""
	}
	return string(text)
}
