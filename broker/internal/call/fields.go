package call

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/redact"
	"github.com/csiward/csiward/plugins/policy"
)

// commonFields goes by field name, which the spec keeps the same across requests.
func commonFields(message proto.Message) *policy.Request {
	r := &policy.Request{}
	message.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		readField(r, field.Name(), value)
		return true
	})
	if all := capabilities(message); len(all) > 0 {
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

func readField(r *policy.Request, name protoreflect.Name, value protoreflect.Value) {
	switch name {
	case "volume_id", "source_volume_id":
		r.VolumeId = value.String()
	case "node_id":
		r.NodeId = value.String()
	case "name":
		r.Name = value.String()
	case "snapshot_id", "group_snapshot_id":
		r.SnapshotId = value.String()
	case "staging_target_path":
		r.StagingPath = value.String()
	case "target_path", "volume_path", "volume_publish_path":
		r.TargetPath = value.String()
	case "readonly":
		r.Readonly = value.Bool()
	case "volume_context":
		r.VolumeContext = readMap(value.Map())
	case "publish_context":
		r.PublishContext = readMap(value.Map())
	case "parameters":
		r.Parameters = readMap(value.Map())
	case "secrets":
		r.Secrets = readMap(value.Map())
		r.SecretKeys = redact.Keys(r.Secrets)
	case "starting_token":
		r.StartingToken = value.String()
	case "max_entries":
		r.MaxEntries = int32(value.Int()) //nolint:gosec // the field is an int32
	}
}

func readMap(entries protoreflect.Map) map[string]string {
	read := make(map[string]string, entries.Len())
	entries.Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
		read[key.String()] = value.String()
		return true
	})
	return read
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
