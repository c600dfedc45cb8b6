package call

import (
	"errors"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/plugins/policy"
)

// Reply returns the common fields of an OK reply; none if it is malformed.
func Reply(m *method.Method, body []byte) *policy.Reply {
	if m.Kind == policy.Kind_LIST || len(body) == 0 {
		return &policy.Reply{}
	}
	reply := m.NewReply()
	if proto.Unmarshal(body, reply) != nil {
		return &policy.Reply{}
	}
	switch r := reply.(type) {
	case *csi.NodeGetInfoResponse:
		return &policy.Reply{NodeId: r.GetNodeId(), MaxVolumesPerNode: r.GetMaxVolumesPerNode()}
	case *csi.CreateVolumeResponse:
		return &policy.Reply{VolumeId: r.GetVolume().GetVolumeId()}
	case *csi.ControllerPublishVolumeResponse:
		return &policy.Reply{PublishContext: r.GetPublishContext()}
	}
	common := &policy.Reply{}
	if list := capabilityList(reply); list != nil {
		for i := range list.Len() {
			if name, known := capabilityName(list.Get(i).Message()); known {
				common.Capabilities = append(common.Capabilities, name)
			}
		}
	}
	return common
}

// ReplyJSON returns the whole reply, with its secrets only if reveal is set.
func ReplyJSON(m *method.Method, body []byte, reveal bool) string {
	reply := m.NewReply()
	if proto.Unmarshal(body, reply) != nil {
		return ""
	}
	if !reveal {
		redact.Message(reply)
	}
	return toJSON(reply)
}

// PublishedNodes reads the nodes from a ControllerGetVolume reply.
func PublishedNodes(body []byte) ([]string, error) {
	var reply csi.ControllerGetVolumeResponse
	err := proto.Unmarshal(body, &reply)
	return reply.GetStatus().GetPublishedNodeIds(), err
}

// Answer builds the reply for a policy's answer to a call that changes nothing.
func Answer(m *method.Method, a *policy.Answer) ([]byte, error) {
	reply := m.NewReply()
	if a.ReplyJson != "" {
		if err := protojson.Unmarshal([]byte(a.ReplyJson), reply); err != nil {
			return nil, fmt.Errorf("reply_json is not a reply to %s: %w", m.Name, err)
		}
		return proto.Marshal(reply)
	}
	list, ok := reply.(*csi.ListVolumesResponse)
	if !ok {
		return nil, fmt.Errorf("an answer to %s needs reply_json", m.Name)
	}
	list.NextToken = a.NextToken
	for _, v := range a.Volumes {
		list.Entries = append(list.Entries, &csi.ListVolumesResponse_Entry{
			Volume: &csi.Volume{VolumeId: v.GetVolumeId(), CapacityBytes: v.GetCapacityBytes()},
			Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: v.GetPublishedNodeIds()},
		})
	}
	return proto.Marshal(list)
}

// EditReply applies the edits to the original reply, so that unknown fields and
// capabilities survive. Its error says which edit does not fit the method.
func EditReply(m *method.Method, body []byte, e *policy.ReplyEdits) ([]byte, error) {
	reply := m.NewReply()
	if err := proto.Unmarshal(body, reply); err != nil {
		return nil, fmt.Errorf("the driver's reply is malformed: %w", err)
	}
	if e.MaxVolumesPerNode != 0 {
		field := reply.ProtoReflect().Descriptor().Fields().ByName("max_volumes_per_node")
		if field == nil || e.MaxVolumesPerNode < 0 {
			return nil, errors.New("max_volumes_per_node must be above 0, in a reply that has it")
		}
		reply.ProtoReflect().Set(field, protoreflect.ValueOfInt64(e.MaxVolumesPerNode))
	}
	if len(e.AddCapabilities)+len(e.RemoveCapabilities) > 0 {
		list := capabilityList(reply)
		if list == nil {
			return nil, fmt.Errorf("a reply to %s has no capabilities", m.Name)
		}
		if err := editCapabilities(list, e); err != nil {
			return nil, err
		}
	}
	if len(e.Topology)+len(e.SetSegments) > 0 {
		if err := editTopology(m, reply, e); err != nil {
			return nil, err
		}
	}
	return proto.Marshal(reply)
}

func editCapabilities(list protoreflect.List, e *policy.ReplyEdits) error {
	var kept []string
	for i := range list.Len() {
		if name, known := capabilityName(list.Get(i).Message()); !known || !slices.Contains(e.RemoveCapabilities, name) {
			list.Set(len(kept), list.Get(i))
			kept = append(kept, name)
		}
	}
	list.Truncate(len(kept))
	for _, name := range union(nil, e.AddCapabilities) {
		element := list.NewElement()
		if !setCapability(element.Message(), name) {
			return fmt.Errorf("%q is not a %s", name, element.Message().Descriptor().Name())
		}
		if !slices.Contains(kept, name) {
			list.Append(element)
		}
	}
	return nil
}

// Every capability in the spec is a oneof of messages that each hold one enum, "type".

func capabilityList(reply proto.Message) protoreflect.List {
	field := reply.ProtoReflect().Descriptor().Fields().ByName("capabilities")
	if field == nil {
		return nil
	}
	return reply.ProtoReflect().Mutable(field).List()
}

// Capabilities returns the sorted names in the reply to a capability call, with those that are newer than our spec.
func Capabilities(reply proto.Message) (names []string) {
	list := capabilityList(reply)
	for i := 0; list != nil && i < list.Len(); i++ {
		name, _ := capabilityName(list.Get(i).Message())
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// capabilityName gives a capability that our spec does not know as its number.
func capabilityName(capability protoreflect.Message) (name string, known bool) {
	choice := capability.WhichOneof(capability.Descriptor().Oneofs().Get(0))
	if choice == nil {
		return "UNKNOWN", false
	}
	field := choice.Message().Fields().ByName("type")
	number := capability.Get(choice).Message().Get(field).Enum()
	if value := field.Enum().Values().ByNumber(number); value != nil {
		return string(value.Name()), true
	}
	return fmt.Sprint(number), false
}

func setCapability(capability protoreflect.Message, name string) bool {
	choices := capability.Descriptor().Fields()
	for i := range choices.Len() {
		field := choices.Get(i).Message().Fields().ByName("type")
		if value := field.Enum().Values().ByName(protoreflect.Name(name)); value != nil && value.Number() != 0 {
			capability.Mutable(choices.Get(i)).Message().Set(field, protoreflect.ValueOfEnum(value.Number()))
			return true
		}
	}
	return false
}

// CreatedID returns the ID in the reply to a create, or "".
func CreatedID(m *method.Method, body []byte) string {
	reply := m.NewReply()
	_ = proto.Unmarshal(body, reply) // a malformed reply has no ID
	switch r := reply.(type) {
	case *csi.CreateVolumeResponse:
		return r.GetVolume().GetVolumeId()
	case *csi.CreateSnapshotResponse:
		return r.GetSnapshot().GetSnapshotId()
	case *csi.CreateVolumeGroupSnapshotResponse:
		return r.GetGroupSnapshot().GetGroupSnapshotId()
	default:
		return ""
	}
}
