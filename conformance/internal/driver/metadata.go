package driver

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/image"
)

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
