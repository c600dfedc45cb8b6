package call

import (
	"cmp"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// commonFields goes by field name, which the spec keeps the same across requests.
// The result shares its maps and lists with the message.
func commonFields(m proto.Message) *policy.Request {
	r := &policy.Request{
		VolumeId:       cmp.Or(fieldOf(m, hasVolumeID.GetVolumeId), fieldOf(m, hasSourceVolumeID.GetSourceVolumeId)),
		NodeId:         fieldOf(m, hasNodeID.GetNodeId),
		Name:           fieldOf(m, hasName.GetName),
		SnapshotId:     cmp.Or(fieldOf(m, hasSnapshotID.GetSnapshotId), fieldOf(m, hasGroupSnapshotID.GetGroupSnapshotId)),
		StagingPath:    fieldOf(m, hasStagingPath.GetStagingTargetPath),
		TargetPath:     cmp.Or(fieldOf(m, hasTargetPath.GetTargetPath), fieldOf(m, hasVolumePath.GetVolumePath), fieldOf(m, hasPublishPath.GetVolumePublishPath)),
		Readonly:       fieldOf(m, hasReadonly.GetReadonly),
		VolumeContext:  fieldOf(m, hasVolumeContext.GetVolumeContext),
		PublishContext: fieldOf(m, hasPublishContext.GetPublishContext),
		Parameters:     fieldOf(m, hasParameters.GetParameters),
		Secrets:        fieldOf(m, hasSecrets.GetSecrets),
		StartingToken:  fieldOf(m, hasStartingToken.GetStartingToken),
		MaxEntries:     fieldOf(m, hasMaxEntries.GetMaxEntries),
	}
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

// Names returns those of the common fields that say what a call which changes nothing is about,
// without decoding the request. None of them can hold a secret.
func Names(m *method.Method, body []byte) *policy.Request {
	return &policy.Request{
		VolumeId:    m.RequestText(body, "volume_id"),
		SnapshotId:  cmp.Or(m.RequestText(body, "snapshot_id"), m.RequestText(body, "group_snapshot_id")),
		StagingPath: m.RequestText(body, "staging_target_path"),
		TargetPath:  cmp.Or(m.RequestText(body, "volume_path"), m.RequestText(body, "volume_publish_path")),
	}
}

// The requests that have a field.
type (
	hasVolumeID        interface{ GetVolumeId() string }
	hasSourceVolumeID  interface{ GetSourceVolumeId() string }
	hasNodeID          interface{ GetNodeId() string }
	hasName            interface{ GetName() string }
	hasSnapshotID      interface{ GetSnapshotId() string }
	hasGroupSnapshotID interface{ GetGroupSnapshotId() string }
	hasStagingPath     interface{ GetStagingTargetPath() string }
	hasTargetPath      interface{ GetTargetPath() string }
	hasVolumePath      interface{ GetVolumePath() string }
	hasPublishPath     interface{ GetVolumePublishPath() string }
	hasReadonly        interface{ GetReadonly() bool }
	hasVolumeContext   interface{ GetVolumeContext() map[string]string }
	hasPublishContext  interface{ GetPublishContext() map[string]string }
	hasParameters      interface{ GetParameters() map[string]string }
	hasSecrets         interface{ GetSecrets() map[string]string }
	hasStartingToken   interface{ GetStartingToken() string }
	hasMaxEntries      interface{ GetMaxEntries() int32 }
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
