package driver

import (
	"context"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/mounts"
)

func (d *driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: d.options.nodeID, MaxVolumesPerNode: d.options.maxVolumes, AccessibleTopology: topology()}, nil
}

func (d *driver) NodeGetVolumeStats(_ context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	fs, block, err := d.inspect(req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	if block {
		volume, err := d.volume(req.GetVolumeId())
		if err != nil {
			return nil, err
		}
		return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: volume.CapacityBytes}}}, nil
	}
	unit := uint64(fs.Bsize) //nolint:gosec // a block size is positive
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		usage(csi.VolumeUsage_BYTES, fs.Blocks*unit, fs.Bavail*unit),
		usage(csi.VolumeUsage_INODES, fs.Files, fs.Ffree),
	}}, nil
}

func usage(unit csi.VolumeUsage_Unit, total, free uint64) *csi.VolumeUsage {
	return &csi.VolumeUsage{Unit: unit, Total: int64(total), Available: int64(free), Used: int64(total - free)} //nolint:gosec // far below 2^63
}

// NodeExpandVolume grows a tmpfs or an XFS. A loop device takes its image's new size when it is next attached.
func (d *driver) NodeExpandVolume(ctx context.Context, req *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	fs, block, err := d.inspect(req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	volume, err := d.volume(req.GetVolumeId())
	if err == nil && !block && fs.Type == unix.XFS_SUPER_MAGIC && volume.Context[ShareKey] == "" && !d.options.habits.UsesShare() {
		// It takes the size that the device has now, whatever was asked for.
		err = run(ctx, "xfs_growfs", req.GetVolumePath())
	}
	if err != nil || block || fs.Type != unix.TMPFS_MAGIC || volume.Context[ShareKey] != "" {
		return &csi.NodeExpandVolumeResponse{}, err
	}
	options := []string{"remount", "size=" + strconv.FormatInt(volume.CapacityBytes, 10)}
	if fs.Flags&unix.ST_RDONLY != 0 {
		options = append(options, "ro")
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: volume.CapacityBytes}, mounts.Mount(req.GetVolumeId(), req.GetVolumePath(), "tmpfs", options...)
}

func (d *driver) NodeGetVolumeHealth(_ context.Context, req *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	_, err := d.volume(req.GetVolumeId())
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: d.health(req.GetVolumeId())}, err
}

func (d *driver) NodeGetStorageHealth(context.Context, *csi.NodeGetStorageHealthRequest) (*csi.NodeGetStorageHealthResponse, error) {
	reply := &csi.NodeGetStorageHealthResponse{}
	if _, err := d.backend.Read(); err != nil {
		reply.BackendHealth = []*csi.NodeGetStorageHealthResponse_StorageBackendHealth{
			{Status: csi.StorageHealthErrorType_STORAGE_UNREACHABLE, Reason: "BackendUnreadable", Message: err.Error()},
		}
	}
	return reply, nil
}

// inspect describes what the volume has mounted at the path.
func (d *driver) inspect(id, path string) (fs unix.Statfs_t, block bool, err error) {
	state, err := d.backend.Read()
	if err != nil {
		return fs, false, err
	}
	mounted, err := mounts.At(path)
	if err != nil {
		return fs, false, err
	}
	if !mounted || state.Mounts[path].VolumeID != id {
		return fs, false, notFound("a mount of "+id+" at", path)
	}
	var file unix.Stat_t
	if err := unix.Stat(path, &file); err != nil {
		return fs, false, err
	}
	err = unix.Statfs(path, &fs)
	return fs, file.Mode&unix.S_IFMT == unix.S_IFBLK, err
}
