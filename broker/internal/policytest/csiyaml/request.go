package csiyaml

import (
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// What a request names unless it is told otherwise.
const (
	Volume      = "vol-1"
	Node        = "node-1"
	stagingPath = "/staging/vol-1"
	targetPath  = "/pods/pod-1/vol-1"
)

// Request returns a request of m with the fields that the spec requires. Those
// that like, if not nil, has under the same name are copied from it.
func Request(m *method.Method, like proto.Message) proto.Message {
	request := m.NewRequest()
	message := request.ProtoReflect()
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if text := required(m, fields.Get(i).Name()); text != "" {
			message.Set(fields.Get(i), protoreflect.ValueOfString(text))
		}
	}
	if m.SetsUp() || m.Name == policy.CreateVolume || m.Name == policy.ValidateVolumeCapabilities {
		capabilities(request)
	}
	if like != nil {
		copyFields(message, proto.Clone(like).ProtoReflect())
	}
	return request
}

func required(m *method.Method, field protoreflect.Name) string {
	switch {
	case m.Kind == policy.Kind_LIST:
		return ""
	case field == "staging_target_path" && m.Subject != "":
		return stagingPath
	}
	return map[protoreflect.Name]string{
		"volume_id": Volume, "source_volume_id": Volume, "node_id": Node, "name": "name-1",
		"snapshot_id": "snap-1", "group_snapshot_id": "group-1", "target_path": targetPath, "volume_path": targetPath,
		"volume_publish_path": targetPath,
	}[field]
}

func copyFields(to, from protoreflect.Message) {
	fields := to.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch source := from.Descriptor().Fields().ByName(field.Name()); {
		case source == nil:
		case from.Has(source):
			to.Set(field, from.Get(source))
		default:
			to.Clear(field)
		}
	}
}

// shorthandsOf returns the keys that a request has beside the spec's: the
// names under which a policy sees the same values.
func shorthandsOf(m protoreflect.Message) []string {
	var keys []string
	fields := m.Descriptor().Fields()
	if fields.ByName("staging_target_path") != nil {
		keys = append(keys, "stagingPath")
	}
	if fields.ByName("volume_capability") != nil || fields.ByName("volume_capabilities") != nil {
		keys = append(keys, capabilityKeys()...)
	}
	return keys
}

func capabilityKeys() []string { return []string{"accessMode", "accessType", "fsType", "mountFlags"} }

func setShorthands(request proto.Message, nodes map[string]*yamldoc.Node) {
	m := request.ProtoReflect()
	if n := nodes["stagingPath"]; n != nil {
		if nodes["stagingTargetPath"] != nil {
			n.Problem("is another name for stagingTargetPath; keep one of them")
		}
		setField(m, m.Descriptor().Fields().ByName("staging_target_path"), n)
	}
	if !slices.ContainsFunc(capabilityKeys(), func(key string) bool { return nodes[key] != nil }) {
		return
	}
	for _, capability := range capabilities(request) {
		setCapability(capability, nodes)
	}
}

func setCapability(c *csi.VolumeCapability, nodes map[string]*yamldoc.Node) {
	setFields(c.ProtoReflect(), map[string]*yamldoc.Node{"accessMode": nodes["accessMode"]})
	switch word, _ := nodes["accessType"].Word("access type", "filesystem", "block"); {
	case word == "block":
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	case c.GetMount() == nil && (word == "filesystem" || c.GetBlock() == nil):
		c.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}}
	}
	for _, key := range []string{"fsType", "mountFlags"} {
		if n := nodes[key]; n != nil && c.GetMount() != nil {
			setFields(c.GetMount().ProtoReflect(), map[string]*yamldoc.Node{key: n})
		} else if !n.IsEmpty() {
			n.Problem("a block volume has no %s; remove it, or write accessType: filesystem", key)
		}
	}
}

// capabilities returns a request's capabilities, giving it one if it has none.
func capabilities(request proto.Message) []*csi.VolumeCapability {
	m := request.ProtoReflect()
	usual := protoreflect.ValueOfMessage((&csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}).ProtoReflect())
	switch r := request.(type) {
	case interface{ GetVolumeCapability() *csi.VolumeCapability }:
		if r.GetVolumeCapability() == nil {
			m.Set(m.Descriptor().Fields().ByName("volume_capability"), usual)
		}
		return []*csi.VolumeCapability{r.GetVolumeCapability()}
	case interface {
		GetVolumeCapabilities() []*csi.VolumeCapability
	}:
		if len(r.GetVolumeCapabilities()) == 0 {
			m.Mutable(m.Descriptor().Fields().ByName("volume_capabilities")).List().Append(usual)
		}
		return r.GetVolumeCapabilities()
	}
	return nil
}
