package driver

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/image"
)

func (d *driver) CreateSnapshot(_ context.Context, req *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	id, reply := idFor("snap", req.GetName()), &csi.CreateSnapshotResponse{}
	return reply, d.backend.Update(func(state *backend.State) error {
		old, exists := state.Snapshots[id]
		if exists && old.VolumeID != req.GetSourceVolumeId() {
			return status.Errorf(codes.AlreadyExists, "snapshot %q exists for another volume", req.GetName())
		}
		if !exists {
			if err := d.takeSnapshot(state, id, req.GetSourceVolumeId(), ""); err != nil {
				return err
			}
		}
		reply.Snapshot = describeSnapshot(id, state.Snapshots[id])
		return nil
	})
}

// takeSnapshot copies the image as it is, so a mounted filesystem's journal comes out dirty.
func (d *driver) takeSnapshot(state *backend.State, id, volumeID, groupID string) error {
	volume, err := find(state.Volumes, "volume", volumeID)
	if err != nil {
		return err
	}
	state.Snapshots[id] = backend.Snapshot{VolumeID: volumeID, GroupID: groupID, SizeBytes: volume.CapacityBytes, Created: time.Now()}
	return image.Create(d.backend.Image(id), d.backend.Image(volumeID), volume.CapacityBytes)
}

func (d *driver) DeleteSnapshot(_ context.Context, req *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	id := req.GetSnapshotId()
	return &csi.DeleteSnapshotResponse{}, d.backend.Update(func(state *backend.State) error {
		snapshot, exists := state.Snapshots[id]
		if !exists {
			return nil
		}
		if snapshot.GroupID != "" {
			return status.Errorf(codes.InvalidArgument, "snapshot %q belongs to group %q: delete that", id, snapshot.GroupID)
		}
		delete(state.Snapshots, id)
		return os.RemoveAll(d.backend.Image(id))
	})
}

func (d *driver) GetSnapshot(_ context.Context, req *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	snapshot, err := d.snapshot(req.GetSnapshotId())
	return &csi.GetSnapshotResponse{Snapshot: describeSnapshot(req.GetSnapshotId(), snapshot)}, err
}

func (d *driver) ListSnapshots(_ context.Context, req *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(state.Snapshots, func(id string, snapshot backend.Snapshot) bool {
		return (req.GetSnapshotId() != "" && req.GetSnapshotId() != id) ||
			(req.GetSourceVolumeId() != "" && req.GetSourceVolumeId() != snapshot.VolumeID)
	})
	ids, next, err := page(d, state.Snapshots, req)
	reply := &csi.ListSnapshotsResponse{NextToken: next}
	for _, id := range ids {
		reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: describeSnapshot(id, state.Snapshots[id])})
	}
	return reply, err
}

func (d *driver) CreateVolumeGroupSnapshot(_ context.Context, req *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	groupID, reply := idFor("group", req.GetName()), &csi.CreateVolumeGroupSnapshotResponse{}
	sources := map[string]string{}
	for _, volumeID := range req.GetSourceVolumeIds() {
		sources[idFor("snap", groupID+"/"+volumeID)] = volumeID
	}
	return reply, d.backend.Update(func(state *backend.State) error {
		old := members(state, groupID)
		if len(old) > 0 && !slices.Equal(old, slices.Sorted(maps.Keys(sources))) {
			return status.Errorf(codes.AlreadyExists, "group snapshot %q exists for other volumes", req.GetName())
		}
		if len(old) == 0 {
			for id, volumeID := range sources {
				if err := d.takeSnapshot(state, id, volumeID, groupID); err != nil {
					return err
				}
			}
		}
		reply.GroupSnapshot = describeGroup(state, groupID)
		return nil
	})
}

func (d *driver) DeleteVolumeGroupSnapshot(_ context.Context, req *csi.DeleteVolumeGroupSnapshotRequest) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	return &csi.DeleteVolumeGroupSnapshotResponse{}, d.backend.Update(func(state *backend.State) error {
		for _, id := range members(state, req.GetGroupSnapshotId()) {
			delete(state.Snapshots, id)
			if err := os.RemoveAll(d.backend.Image(id)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (d *driver) GetVolumeGroupSnapshot(_ context.Context, req *csi.GetVolumeGroupSnapshotRequest) (*csi.GetVolumeGroupSnapshotResponse, error) {
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	group := describeGroup(state, req.GetGroupSnapshotId())
	if len(group.GetSnapshots()) == 0 {
		return nil, notFound("group snapshot", req.GetGroupSnapshotId())
	}
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: group}, nil
}

func (d *driver) snapshot(id string) (backend.Snapshot, error) {
	state, err := d.backend.Read()
	if err != nil {
		return backend.Snapshot{}, err
	}
	return find(state.Snapshots, "snapshot", id)
}

func members(state *backend.State, groupID string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(state.Snapshots)), func(id string) bool {
		return state.Snapshots[id].GroupID != groupID
	})
}

func describeGroup(state *backend.State, groupID string) *csi.VolumeGroupSnapshot {
	group := &csi.VolumeGroupSnapshot{GroupSnapshotId: groupID, ReadyToUse: true}
	for _, id := range members(state, groupID) {
		snapshot := describeSnapshot(id, state.Snapshots[id])
		group.Snapshots, group.CreationTime = append(group.Snapshots, snapshot), snapshot.GetCreationTime()
	}
	return group
}

// describeSnapshot leaves out the optional topology: csi-sanity compares it with
// reflect.DeepEqual against a message that it has since marshalled, which never matches.
func describeSnapshot(id string, snapshot backend.Snapshot) *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId: id, SourceVolumeId: snapshot.VolumeID, GroupSnapshotId: snapshot.GroupID, SizeBytes: snapshot.SizeBytes,
		CreationTime: timestamppb.New(snapshot.Created), ReadyToUse: true,
	}
}

const defaultBlocksPerMessage = 256

func (d *driver) GetMetadataAllocated(req *csi.GetMetadataAllocatedRequest, stream csi.SnapshotMetadata_GetMetadataAllocatedServer) error {
	return d.handle(stream.Context(), req, func(context.Context) error {
		return d.sendChanges(nil, req.GetSnapshotId(), req, func(size int64, blocks []*csi.BlockMetadata) error {
			return stream.Send(&csi.GetMetadataAllocatedResponse{
				BlockMetadataType: csi.BlockMetadataType_FIXED_LENGTH, VolumeCapacityBytes: size, BlockMetadata: blocks,
			})
		})
	})
}

func (d *driver) GetMetadataDelta(req *csi.GetMetadataDeltaRequest, stream csi.SnapshotMetadata_GetMetadataDeltaServer) error {
	return d.handle(stream.Context(), req, func(context.Context) error {
		if _, err := d.snapshot(req.GetBaseSnapshotId()); err != nil {
			return err
		}
		base, err := image.Blocks(d.backend.Image(req.GetBaseSnapshotId()))
		if err != nil {
			return err
		}
		return d.sendChanges(base, req.GetTargetSnapshotId(), req, func(size int64, blocks []*csi.BlockMetadata) error {
			return stream.Send(&csi.GetMetadataDeltaResponse{
				BlockMetadataType: csi.BlockMetadataType_FIXED_LENGTH, VolumeCapacityBytes: size, BlockMetadata: blocks,
			})
		})
	})
}

type metadataRequest interface {
	GetStartingOffset() int64
	GetMaxResults() int32
}

// sendChanges sends the blocks in which a snapshot differs from base.
func (d *driver) sendChanges(base map[int64]image.Sum, id string, req metadataRequest, send func(int64, []*csi.BlockMetadata) error) error {
	snapshot, err := d.snapshot(id)
	switch {
	case err != nil:
		return err
	case req.GetMaxResults() < 0:
		return status.Error(codes.InvalidArgument, "max_results cannot be negative")
	case req.GetStartingOffset() < 0 || req.GetStartingOffset() > snapshot.SizeBytes:
		return status.Error(codes.OutOfRange, "starting_offset is outside the volume")
	}
	target, err := image.Blocks(d.backend.Image(id))
	if err != nil {
		return err
	}
	either := maps.Clone(target)
	maps.Copy(either, base)
	var blocks []*csi.BlockMetadata
	for _, offset := range slices.Sorted(maps.Keys(either)) {
		if base[offset] != target[offset] && offset+image.BlockSize > req.GetStartingOffset() {
			blocks = append(blocks, &csi.BlockMetadata{ByteOffset: offset, SizeBytes: image.BlockSize})
		}
	}
	for chunk := range slices.Chunk(blocks, cmp.Or(int(req.GetMaxResults()), defaultBlocksPerMessage)) {
		if err := send(snapshot.SizeBytes, chunk); err != nil {
			return err
		}
	}
	return nil
}
