package replay

import (
	"gopkg.in/yaml.v3"

	y "github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/plugins/policy"
)

func writeDisk(d *policy.Disk) *yaml.Node {
	if d == nil {
		return nil
	}
	n := y.Mapping()
	y.Set(n, "device", text(d.Device))
	y.Set(n, "size", number(d.SizeBytes))
	y.Set(n, "filesystemSize", number(d.FilesystemBytes))
	y.Set(n, "filesystemId", text(d.FilesystemId))
	y.Set(n, "nodePath", text(d.NodePath))
	y.Set(n, "otherVolumeId", text(d.OtherVolumeId))
	y.Set(n, "otherMount", text(d.OtherMount))
	y.Set(n, "accepted", flag(d.Accepted))
	return oneLine(n)
}
