package simulation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// request is what the simulation knows of a CSI request.
type request struct {
	method                        *method.Method
	volume, staging, target, node string
	readonly, block               bool
	mode                          csi.VolumeCapability_AccessMode_Mode
	flags                         []string
	secret                        string
}

func (r request) is(names ...string) bool { return slices.Contains(names, r.method.Name) }

// key names what the request sets up or tears down. Other requests have the zero key.
func (r request) key() journal.Key {
	switch r.method.Subject {
	case method.Stage:
		return journal.Key{Subject: method.Stage, Volume: r.volume, Location: r.staging}
	case method.Publish:
		return journal.Key{Subject: method.Publish, Volume: r.volume, Location: r.target}
	case method.Attach:
		return journal.Key{Subject: method.Attach, Volume: r.volume, Location: r.node}
	}
	return journal.Key{}
}

// sameThing compares the fields that no policy may edit.
func (r request) sameThing(o request) bool {
	return r.method == o.method && r.volume == o.volume && r.staging == o.staging && r.target == o.target &&
		r.block == o.block && r.mode == o.mode
}

// sameOptions compares the fields whose edits are pinned.
func (r request) sameOptions(o request) bool {
	return r.readonly == o.readonly && slices.Equal(slices.Sorted(slices.Values(r.flags)), slices.Sorted(slices.Values(o.flags)))
}

func (r request) sameArguments(o request) bool {
	return r.sameThing(o) && r.node == o.node && r.sameOptions(o)
}

// hasFlag reads the flags as mount(8) gets them: joined by commas, which do not
// separate inside quotes.
func (r request) hasFlag(flag string) bool {
	quoted := false
	words := strings.FieldsFunc(strings.Join(r.flags, ","), func(c rune) bool {
		quoted = quoted != (c == '"')
		return c == ',' && !quoted
	})
	return slices.Contains(words, flag)
}

func (r request) String() string {
	text := strings.Join(strings.Fields(r.method.Name+" "+r.volume+" "+r.node+" "+r.staging+" "+r.target), " ")
	if r.mode == readerOnly {
		text += " for a reader"
	}
	if r.readonly {
		text += " readonly"
	}
	if len(r.flags) > 0 {
		text += fmt.Sprintf(" %q", r.flags)
	}
	return text
}

func (r request) encode() []byte {
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: r.mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: "ext4", MountFlags: r.flags}},
	}
	if r.block {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	var secrets map[string]string
	if r.secret != "" {
		secrets = map[string]string{"password": r.secret}
	}
	m := r.method.NewRequest()
	switch m := m.(type) {
	case *csi.NodeStageVolumeRequest:
		m.VolumeId, m.StagingTargetPath, m.VolumeCapability, m.Secrets = r.volume, r.staging, capability, secrets
	case *csi.NodeUnstageVolumeRequest:
		m.VolumeId, m.StagingTargetPath = r.volume, r.staging
	case *csi.NodePublishVolumeRequest:
		m.VolumeId, m.StagingTargetPath, m.TargetPath = r.volume, r.staging, r.target
		m.VolumeCapability, m.Readonly, m.Secrets = capability, r.readonly, secrets
	case *csi.NodeUnpublishVolumeRequest:
		m.VolumeId, m.TargetPath = r.volume, r.target
	case *csi.NodeExpandVolumeRequest:
		m.VolumeId, m.StagingTargetPath, m.VolumePath = r.volume, r.staging, r.target
	case *csi.NodeGetVolumeStatsRequest:
		m.VolumeId, m.StagingTargetPath, m.VolumePath = r.volume, r.staging, r.target
	case *csi.ControllerPublishVolumeRequest:
		m.VolumeId, m.NodeId, m.VolumeCapability, m.Readonly, m.Secrets = r.volume, r.node, capability, r.readonly, secrets
	case *csi.ControllerUnpublishVolumeRequest:
		m.VolumeId, m.NodeId = r.volume, r.node
	case *csi.ControllerGetVolumeRequest:
		m.VolumeId = r.volume
	case *csi.ControllerExpandVolumeRequest:
		m.VolumeId, m.CapacityRange = r.volume, &csi.CapacityRange{RequiredBytes: 1 << 30}
	case *csi.DeleteVolumeRequest:
		m.VolumeId = r.volume
	}
	body, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return body
}

// decode is the inverse of encode.
func decode(m *method.Method, body []byte) (request, error) {
	message, r := m.NewRequest(), request{method: m}
	if err := proto.Unmarshal(body, message); err != nil {
		return r, err
	}
	if m, ok := message.(interface{ GetVolumeId() string }); ok {
		r.volume = m.GetVolumeId()
	}
	if m, ok := message.(interface{ GetNodeId() string }); ok {
		r.node = m.GetNodeId()
	}
	if m, ok := message.(interface{ GetStagingTargetPath() string }); ok {
		r.staging = m.GetStagingTargetPath()
	}
	if m, ok := message.(interface{ GetTargetPath() string }); ok {
		r.target = m.GetTargetPath()
	}
	if m, ok := message.(interface{ GetVolumePath() string }); ok {
		r.target = m.GetVolumePath()
	}
	if m, ok := message.(interface{ GetReadonly() bool }); ok {
		r.readonly = m.GetReadonly()
	}
	if m, ok := message.(interface{ GetSecrets() map[string]string }); ok {
		r.secret = m.GetSecrets()["password"]
	}
	if m, ok := message.(interface{ GetVolumeCapability() *csi.VolumeCapability }); ok {
		c := m.GetVolumeCapability()
		r.block, r.mode, r.flags = c.GetBlock() != nil, c.GetAccessMode().GetMode(), c.GetMount().GetMountFlags()
	}
	return r, nil
}

const (
	stage     = policy.NodeStageVolume
	unstage   = policy.NodeUnstageVolume
	publish   = policy.NodePublishVolume
	unpublish = policy.NodeUnpublishVolume
	attach    = policy.ControllerPublishVolume
	detach    = policy.ControllerUnpublishVolume
)
