package call

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/method"
)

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
