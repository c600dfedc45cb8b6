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
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/image"
	"github.com/csiward/csiward/internal/slice"
)

const (
	defaultCapacity = 16 << 20
	totalCapacity   = 1 << 40
	tierKey         = "tier" // the one mutable parameter
)

func (d *driver) CreateVolume(_ context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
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
	return find(state.Volumes, "volume", id)
}

func (d *driver) updateVolume(id string, change func(*backend.State, *backend.Volume) error) error {
	return d.backend.Update(func(state *backend.State) error {
		volume, err := find(state.Volumes, "volume", id)
		if err != nil {
			return err
		}
		return change(state, volume)
	})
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

func (d *driver) ControllerPublishVolume(_ context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if req.GetReadonly() && !d.has(csi.ControllerServiceCapability_RPC_PUBLISH_READONLY) {
		return nil, status.Error(codes.InvalidArgument, "readonly needs PUBLISH_READONLY")
	}
	id, nodeID := req.GetVolumeId(), req.GetNodeId()
	shared := strings.HasPrefix(req.GetVolumeCapability().GetAccessMode().GetMode().String(), "MULTI_NODE")
	reply := &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"node": nodeID}}
	return reply, d.updateVolume(id, func(state *backend.State, volume *backend.Volume) error {
		node, known := state.Nodes[nodeID]
		old, attached := volume.Attachments[nodeID]
		switch {
		case !known:
			return notFound("node", nodeID)
		case attached && old.Readonly != req.GetReadonly():
			return status.Errorf(codes.AlreadyExists, "volume %q is attached with readonly=%t", id, old.Readonly)
		case attached:
			return nil
		case !shared && len(volume.Attachments) > 0:
			return status.Errorf(codes.FailedPrecondition, "volume %q is in use by %v", id, attachedNodes(volume))
		case node.Slots > 0 && len(volumesOn(state, nodeID)) >= node.Slots:
			return status.Errorf(codes.ResourceExhausted, "node %q has no free slot", nodeID)
		}
		volume.Attachments[nodeID] = backend.Attachment{Readonly: req.GetReadonly()}
		return nil
	})
}

func (d *driver) ControllerUnpublishVolume(ctx context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	return &csi.ControllerUnpublishVolumeResponse{}, d.backend.Update(func(state *backend.State) error {
		volume, ok := state.Volumes[req.GetVolumeId()]
		switch {
		case !ok, callOf(ctx).cued(cue.SkipWork) != nil:
		case req.GetNodeId() == "":
			clear(volume.Attachments)
		default:
			delete(volume.Attachments, req.GetNodeId())
		}
		return nil
	})
}

func (d *driver) ControllerGetNodeInfo(_ context.Context, req *csi.ControllerGetNodeInfoRequest) (*csi.ControllerGetNodeInfoResponse, error) {
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	if _, known := state.Nodes[req.GetNodeId()]; !known {
		return nil, notFound("node", req.GetNodeId())
	}
	reply := &csi.ControllerGetNodeInfoResponse{MaxVolumesPerNode: d.options.maxVolumes, AccessibleTopology: topology()}
	for _, id := range volumesOn(state, req.GetNodeId()) {
		reply.PublishedVolumes = append(reply.PublishedVolumes, &csi.ControllerGetNodeInfoResponse_PublishedVolume{VolumeId: id})
	}
	return reply, nil
}

func volumesOn(state *backend.State, nodeID string) []string {
	return slice.Filter(slices.Collect(maps.Keys(state.Volumes)), func(id string) bool {
		_, attached := state.Volumes[id].Attachments[nodeID]
		return attached
	})
}

func (d *driver) ListVolumes(_ context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	if err := d.require(csi.ControllerServiceCapability_RPC_LIST_VOLUMES); err != nil {
		return nil, err
	}
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	ids, next, err := page(d, state.Volumes, req)
	reply := &csi.ListVolumesResponse{NextToken: next}
	for _, id := range ids {
		entry := &csi.ListVolumesResponse_Entry{Volume: describeVolume(id, state.Volumes[id])}
		if d.has(csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES) {
			entry.Status = &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: attachedNodes(state.Volumes[id])}
		}
		reply.Entries = append(reply.Entries, entry)
	}
	return reply, err
}

func (d *driver) ControllerGetVolume(_ context.Context, req *csi.ControllerGetVolumeRequest) (*csi.ControllerGetVolumeResponse, error) {
	if err := d.require(csi.ControllerServiceCapability_RPC_GET_VOLUME); err != nil {
		return nil, err
	}
	volume, err := d.volume(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeResponse{
		Volume: describeVolume(req.GetVolumeId(), volume),
		Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: attachedNodes(volume)},
	}, nil
}

func (d *driver) GetCapacity(context.Context, *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	free := int64(totalCapacity)
	for _, volume := range state.Volumes {
		free -= volume.CapacityBytes
	}
	return &csi.GetCapacityResponse{AvailableCapacity: max(free, 0)}, nil
}

func (d *driver) ControllerGetVolumeHealth(_ context.Context, req *csi.ControllerGetVolumeHealthRequest) (*csi.ControllerGetVolumeHealthResponse, error) {
	_, err := d.volume(req.GetVolumeId())
	return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: d.health(req.GetVolumeId())}, err
}

func (d *driver) ControllerListVolumeHealth(_ context.Context, req *csi.ControllerListVolumeHealthRequest) (*csi.ControllerListVolumeHealthResponse, error) {
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	ids, next, err := page(d, state.Volumes, req)
	sick := slice.Filter(slice.Map(ids, d.health), func(h *csi.VolumeHealth) bool { return len(h.GetHealthStatuses()) > 0 })
	return &csi.ControllerListVolumeHealthResponse{Entries: sick, NextToken: next}, err
}

func (d *driver) health(id string) *csi.VolumeHealth {
	health := &csi.VolumeHealth{VolumeId: id}
	if _, err := os.Stat(d.backend.Image(id)); err != nil {
		health.HealthStatuses = []*csi.VolumeHealth_VolumeHealthEntry{
			{Status: csi.VolumeHealthErrorType_DATA_LOSS, Reason: "ImageMissing", Message: err.Error()},
		}
	}
	return health
}

type listRequest interface {
	GetMaxEntries() int32
	GetStartingToken() string
}

// page returns the IDs of one page. Its tokens are good only at the instance that gave them, as with many drivers.
func page[V any](d *driver, all map[string]V, req listRequest) (ids []string, next string, err error) {
	prefix := d.options.instance + ":"
	first, own := strings.CutPrefix(req.GetStartingToken(), prefix)
	switch {
	case req.GetMaxEntries() < 0:
		return nil, "", status.Error(codes.InvalidArgument, "max_entries cannot be negative")
	case req.GetStartingToken() != "" && !own:
		return nil, "", status.Errorf(codes.Aborted, "starting_token %q is not from this instance", req.GetStartingToken())
	}
	ids = slices.Sorted(maps.Keys(all))
	start, _ := slices.BinarySearch(ids, first)
	ids = ids[start:]
	if n := int(req.GetMaxEntries()); n > 0 && n < len(ids) {
		return ids[:n], prefix + ids[n], nil
	}
	return ids, "", nil
}
