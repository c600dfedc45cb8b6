package call

import (
	"cmp"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// commonFields goes by field name, which the spec keeps the same across requests.
// The result shares its maps and lists with the message.
func commonFields(m proto.Message) *policy.Request {
	r := &policy.Request{
		Readonly:       fieldOf(m, hasReadonly.GetReadonly),
		VolumeContext:  fieldOf(m, hasVolumeContext.GetVolumeContext),
		PublishContext: fieldOf(m, hasPublishContext.GetPublishContext),
		Parameters:     fieldOf(m, hasParameters.GetParameters),
		Secrets:        fieldOf(m, hasSecrets.GetSecrets),
		MaxEntries:     fieldOf(m, hasMaxEntries.GetMaxEntries),
	}
	message := m.ProtoReflect()
	fields := message.Descriptor().Fields()
	setTexts(r, func(name protoreflect.Name) string {
		if field := fields.ByName(name); field != nil {
			return message.Get(field).String()
		}
		return ""
	})
	if len(r.Secrets) > 0 {
		r.SecretKeys = slices.Sorted(maps.Keys(r.Secrets))
	}
	if all := capabilities(m); len(all) > 0 {
		first := all[0]
		r.AccessMode = policy.AccessMode(first.GetAccessMode().GetMode())
		r.FsType, r.MountFlags = first.GetMount().GetFsType(), first.GetMount().GetMountFlags()
		switch {
		case first.GetBlock() != nil:
			r.AccessType = policy.AccessType_BLOCK
		case first.GetMount() != nil:
			r.AccessType = policy.AccessType_FILESYSTEM
		}
	}
	return r
}

// Names returns the common fields that are plain text, without decoding the request. None of them can hold a secret.
func Names(m *method.Method, body []byte) *policy.Request {
	r := &policy.Request{}
	readTexts(r, m, body)
	return r
}

// readTexts stands apart so that Names is inlined, and its result stays off the heap.
func readTexts(r *policy.Request, m *method.Method, body []byte) {
	setTexts(r, func(name protoreflect.Name) string { return m.RequestText(body, name) })
}

func setTexts(r *policy.Request, text func(protoreflect.Name) string) {
	r.VolumeId = cmp.Or(text("volume_id"), text("source_volume_id"))
	r.SnapshotId = cmp.Or(text("snapshot_id"), text("group_snapshot_id"))
	r.TargetPath = cmp.Or(text("target_path"), text("volume_path"), text("volume_publish_path"))
	r.StagingPath = text("staging_target_path")
	r.NodeId, r.Name, r.StartingToken = text("node_id"), text("name"), text("starting_token")
}

// The requests that have one of the other fields.
type (
	hasReadonly       interface{ GetReadonly() bool }
	hasVolumeContext  interface{ GetVolumeContext() map[string]string }
	hasPublishContext interface{ GetPublishContext() map[string]string }
	hasParameters     interface{ GetParameters() map[string]string }
	hasSecrets        interface{ GetSecrets() map[string]string }
	hasMaxEntries     interface{ GetMaxEntries() int32 }
)

// fieldOf returns the zero value for a message that lacks the field.
func fieldOf[Has, Value any](m proto.Message, get func(Has) Value) (value Value) {
	if has, ok := m.(Has); ok {
		return get(has)
	}
	return value
}

func capabilities(message proto.Message) []*csi.VolumeCapability {
	switch r := message.(type) {
	case interface{ GetVolumeCapability() *csi.VolumeCapability }:
		if one := r.GetVolumeCapability(); one != nil {
			return []*csi.VolumeCapability{one}
		}
	case interface {
		GetVolumeCapabilities() []*csi.VolumeCapability
	}:
		return r.GetVolumeCapabilities()
	}
	return nil
}
