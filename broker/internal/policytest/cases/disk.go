package cases

import (
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// The devices of the node's own filesystem and of a volume's, in a case.
const (
	NodeDevice   = "8:1"
	VolumeDevice = "8:16"
)

func showsDisk(m *method.Method) bool { return m.Node && m.Kind == policy.Kind_CHANGE }

func readDisk(n *yamldoc.Node) *policy.Disk {
	if n == nil {
		return nil
	}
	keys := n.Fields("device", "size", "filesystemSize", "filesystemId", "nodePath", "otherVolumeId", "otherMount", "accepted")
	return &policy.Disk{
		Device: textOr(keys["device"], VolumeDevice), SizeBytes: readSize(keys["size"]), FilesystemBytes: readSize(keys["filesystemSize"]),
		FilesystemId: textOr(keys["filesystemId"], ""), NodePath: textOr(keys["nodePath"], ""), OtherVolumeId: textOr(keys["otherVolumeId"], ""),
		OtherMount: textOr(keys["otherMount"], ""), Accepted: boolOr(keys["accepted"], false),
	}
}

func readSize(n *yamldoc.Node) int64 {
	if n == nil {
		return 0
	}
	size, _ := yamldoc.As(n, "a size; write it as in 4096 or 10Gi", policy.ParseSize)
	return size
}
