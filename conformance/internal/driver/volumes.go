package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/image"
)

const (
	defaultCapacity = 16 << 20
	totalCapacity   = 1 << 40
	tierKey         = "tier" // the one mutable parameter
)

func (d *driver) CreateVolume(_ context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	switch {
	case req.GetName() == "":
		return nil, missing("name")
	case len(req.GetVolumeCapabilities()) == 0:
		return nil, missing("volume_capabilities")
	}
	if err := checkMutable(req.GetMutableParameters()); err != nil {
		return nil, err
	}
	id, wanted := idFor("vol", req.GetName()), req.GetCapacityRange()
	volume := &backend.Volume{
		Attachments:  map[string]backend.Attachment{},
		Readonly:     !slices.ContainsFunc(req.GetVolumeCapabilities(), writable),
		Context:      req.GetParameters(),
		Tier:         req.GetMutableParameters()[tierKey],
		FromSnapshot: req.GetVolumeContentSource().GetSnapshot().GetSnapshotId(),
		FromVolume:   req.GetVolumeContentSource().GetVolume().GetVolumeId(),
	}
	err := d.backend.Update(func(state *backend.State) error {
		old, exists := state.Volumes[id]
		if !exists {
			return d.provision(state, id, volume, wanted)
		}
		if !fits(old.CapacityBytes, wanted) || old.FromSnapshot != volume.FromSnapshot || old.FromVolume != volume.FromVolume {
			return status.Errorf(codes.AlreadyExists, "volume %q exists with another size or source", req.GetName())
		}
		volume = old
		return nil
	})
	return &csi.CreateVolumeResponse{Volume: describeVolume(id, volume)}, err
}

func (d *driver) provision(state *backend.State, id string, volume *backend.Volume, wanted *csi.CapacityRange) error {
	source, sourceSize := "", int64(0)
	if from := volume.FromSnapshot; from != "" {
		snapshot, ok := state.Snapshots[from]
		if !ok {
			return notFound("snapshot", from)
		}
		source, sourceSize = d.backend.Image(from), snapshot.SizeBytes
	}
	if from := volume.FromVolume; from != "" {
		origin, ok := state.Volumes[from]
		if !ok {
			return notFound("volume", from)
		}
		source, sourceSize = d.backend.Image(from), origin.CapacityBytes
	}
	volume.CapacityBytes = cmp.Or(max(wanted.GetRequiredBytes(), sourceSize), wanted.GetLimitBytes(), defaultCapacity)
	if !fits(volume.CapacityBytes, wanted) {
		return status.Errorf(codes.OutOfRange, "a volume of %d bytes is outside the range", volume.CapacityBytes)
	}
	state.Volumes[id] = volume
	return image.Create(d.backend.Image(id), source, volume.CapacityBytes)
}

func (d *driver) DeleteVolume(_ context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	id := req.GetVolumeId()
	if id == "" {
		return nil, missing("volume_id")
	}
	return &csi.DeleteVolumeResponse{}, d.backend.Update(func(state *backend.State) error {
		volume, ok := state.Volumes[id]
		if !ok {
			return nil
		}
		if len(volume.Attachments) > 0 {
			return status.Errorf(codes.FailedPrecondition, "volume %q is in use by %v", id, attachedNodes(volume))
		}
		delete(state.Volumes, id)
		return os.RemoveAll(d.backend.Image(id))
	})
}

func (d *driver) ControllerExpandVolume(_ context.Context, req *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	if req.GetCapacityRange() == nil {
		return nil, missing("capacity_range")
	}
	reply := &csi.ControllerExpandVolumeResponse{NodeExpansionRequired: true}
	return reply, d.updateVolume(req.GetVolumeId(), func(_ *backend.State, volume *backend.Volume) error {
		volume.CapacityBytes = max(volume.CapacityBytes, req.GetCapacityRange().GetRequiredBytes())
		if !fits(volume.CapacityBytes, req.GetCapacityRange()) {
			return status.Errorf(codes.OutOfRange, "a volume of %d bytes is outside the range", volume.CapacityBytes)
		}
		reply.CapacityBytes = volume.CapacityBytes
		return os.Truncate(d.backend.Image(req.GetVolumeId()), volume.CapacityBytes)
	})
}

func (d *driver) ControllerModifyVolume(_ context.Context, req *csi.ControllerModifyVolumeRequest) (*csi.ControllerModifyVolumeResponse, error) {
	return &csi.ControllerModifyVolumeResponse{}, d.updateVolume(req.GetVolumeId(), func(_ *backend.State, volume *backend.Volume) error {
		volume.Tier = cmp.Or(req.GetMutableParameters()[tierKey], volume.Tier)
		return checkMutable(req.GetMutableParameters())
	})
}

func (d *driver) ValidateVolumeCapabilities(_ context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, missing("volume_capabilities")
	}
	volume, err := d.volume(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if volume.Readonly && slices.ContainsFunc(req.GetVolumeCapabilities(), writable) {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: "the volume is read-only"}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext: req.GetVolumeContext(), VolumeCapabilities: req.GetVolumeCapabilities(), Parameters: req.GetParameters(),
	}}, nil
}

func (d *driver) volume(id string) (*backend.Volume, error) {
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	return findVolume(state, id)
}

func (d *driver) updateVolume(id string, change func(*backend.State, *backend.Volume) error) error {
	return d.backend.Update(func(state *backend.State) error {
		volume, err := findVolume(state, id)
		if err != nil {
			return err
		}
		return change(state, volume)
	})
}

func findVolume(state *backend.State, id string) (*backend.Volume, error) {
	if id == "" {
		return nil, missing("volume_id")
	}
	volume, ok := state.Volumes[id]
	if !ok {
		return nil, notFound("volume", id)
	}
	return volume, nil
}

func describeVolume(id string, volume *backend.Volume) *csi.Volume {
	described := &csi.Volume{
		VolumeId: id, CapacityBytes: volume.CapacityBytes, VolumeContext: volume.Context,
		AccessibleTopology: []*csi.Topology{topology()},
	}
	switch {
	case volume.FromSnapshot != "":
		described.ContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: volume.FromSnapshot},
		}}
	case volume.FromVolume != "":
		described.ContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
			Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: volume.FromVolume},
		}}
	}
	return described
}

// idFor keeps a plain name readable, and hashes any other, since an ID is also a file name.
func idFor(kind, name string) string {
	if len(name) <= 48 && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") == "" {
		return kind + "-" + name
	}
	return fmt.Sprintf("%s_%.12x", kind, sha256.Sum256([]byte(name)))
}

func attachedNodes(volume *backend.Volume) []string {
	return slices.Sorted(maps.Keys(volume.Attachments))
}

func fits(size int64, wanted *csi.CapacityRange) bool {
	return size > 0 && size >= wanted.GetRequiredBytes() && size <= cmp.Or(wanted.GetLimitBytes(), totalCapacity)
}

func writable(capability *csi.VolumeCapability) bool {
	mode := capability.GetAccessMode().GetMode()
	return mode != csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY && mode != csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

func checkMutable(parameters map[string]string) error {
	for key := range parameters {
		if key != tierKey {
			return status.Errorf(codes.InvalidArgument, "unknown mutable parameter %q: only %q can change", key, tierKey)
		}
	}
	return nil
}
