package driver

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// Files that a publish with FillKey puts in a filesystem. A block volume gets the content at its start.
const (
	ContentFile = "content"
	TokensFile  = "tokens"
)

func (d *driver) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	switch {
	case req.GetVolumeId() == "":
		return nil, missing("volume_id")
	case req.GetTargetPath() == "":
		return nil, missing("target_path")
	case req.GetVolumeCapability() == nil:
		return nil, missing("volume_capability")
	}
	c := callOf(ctx)
	volume, err := d.publishable(c, req)
	if err != nil {
		return nil, err
	}
	if h := c.cued(cue.FailAndCleanUp); h != nil {
		return nil, cmp.Or(d.empty(req.GetTargetPath()), h.Status().Err())
	}
	fs := newFilesystem(c, volume, req.GetVolumeCapability(), req.GetVolumeContext())
	return &csi.NodePublishVolumeResponse{}, d.mountOnce(c, backend.Mount{VolumeID: fs.id, Readonly: fs.readonly},
		func() error { return d.mountTarget(ctx, fs, req) },
		func() error { return d.fill(req) })
}

// publishable returns the volume if nothing stands against the publish.
func (d *driver) publishable(c *call, req *csi.NodePublishVolumeRequest) (*backend.Volume, error) {
	if req.GetVolumeContext()[EphemeralKey] == "true" {
		if req.GetVolumeCapability().GetBlock() != nil || req.GetVolumeCapability().GetMount().GetFsType() != "" {
			return nil, status.Error(codes.InvalidArgument, "an inline volume is a tmpfs: leave out fs_type")
		}
		return &backend.Volume{CapacityBytes: defaultCapacity}, nil
	}
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	volume, err := findVolume(state, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if err := checkSingleWriter(state, req); err != nil {
		return nil, err
	}
	if !d.has(csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME) || req.GetVolumeCapability().GetBlock() != nil || c.cued(cue.BindUnchecked) != nil {
		return volume, nil
	}
	staged, err := mounts.At(req.GetStagingTargetPath())
	if err == nil && !staged {
		err = status.Errorf(codes.FailedPrecondition, "volume %q is not staged at %q", req.GetVolumeId(), req.GetStagingTargetPath())
	}
	return volume, err
}

func checkSingleWriter(state *backend.State, req *csi.NodePublishVolumeRequest) error {
	if req.GetVolumeCapability().GetAccessMode().GetMode() != csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER {
		return nil
	}
	for path, mount := range state.Mounts {
		if mount.VolumeID != req.GetVolumeId() || mount.Staging || path == req.GetTargetPath() {
			continue
		}
		live, err := mounts.At(path)
		if err != nil {
			return err
		}
		if live {
			return status.Errorf(codes.FailedPrecondition, "volume %q has its one writer at %s", mount.VolumeID, path)
		}
	}
	return nil
}

func (d *driver) mountTarget(ctx context.Context, fs filesystem, req *csi.NodePublishVolumeRequest) error {
	target := req.GetTargetPath()
	if req.GetVolumeCapability().GetBlock() != nil {
		return d.bindDevice(fs, target)
	}
	if err := os.Mkdir(target, 0o750); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if req.GetVolumeContext()[PlainKey] == "true" {
		return nil
	}
	if req.GetStagingTargetPath() != "" {
		return bind(req.GetStagingTargetPath(), target, fs.readonly)
	}
	if req.GetVolumeContext()[FillKey] == "true" {
		// Like a secrets driver, it needs to write, and leaves read-only to the container runtime.
		fs.readonly, fs.options = false, nil
	}
	if err := d.mountFilesystem(ctx, fs, target); err != nil {
		return err
	}
	return grow(fs, target)
}

func (d *driver) bindDevice(fs filesystem, target string) error {
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		return err
	}
	device, err := d.device(fs)
	if err != nil {
		return err
	}
	if err := bind(device.Name(), target, fs.readonly); err != nil {
		return errors.Join(err, device.Close())
	}
	return d.holdDevice(target, device)
}

// holdDevice keeps a target's device attached in place of the last one; nil keeps none.
func (d *driver) holdDevice(target string, device *os.File) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	old := d.devices[target]
	if d.devices[target] = device; device == nil {
		delete(d.devices, target)
	}
	if old == nil {
		return nil
	}
	return old.Close()
}

func (d *driver) fill(req *csi.NodePublishVolumeRequest) error {
	if req.GetVolumeContext()[FillKey] != "true" {
		return nil
	}
	content, err := os.ReadFile(d.backend.Content())
	if err != nil {
		return err
	}
	target := req.GetTargetPath()
	if req.GetVolumeCapability().GetBlock() != nil {
		return d.fillDevice(target, content)
	}
	return errors.Join(
		os.WriteFile(filepath.Join(target, ContentFile), content, 0o600), //nolint:gosec // in CSI the caller chooses the target
		os.WriteFile(filepath.Join(target, TokensFile), []byte(req.GetVolumeContext()[TokensKey]), 0o600))
}

// fillDevice never writes through the target: if another instance published it and
// has gone, that loop device may be someone else's by now.
func (d *driver) fillDevice(target string, content []byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	device, held := d.devices[target]
	if !held {
		return status.Errorf(codes.FailedPrecondition, "the device at %s belongs to another instance: unpublish it first", target)
	}
	_, err := device.WriteAt(content, 0)
	return errors.Join(err, device.Sync())
}

// empty unmounts a target, and takes out what fill put in a plain directory.
func (d *driver) empty(target string) error {
	if err := d.unmount(target); err != nil {
		return err
	}
	for _, name := range []string{ContentFile, TokensFile} {
		err := os.Remove(filepath.Join(target, name))
		if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return err
		}
	}
	return nil
}

func (d *driver) NodeUnpublishVolume(_ context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	target := req.GetTargetPath()
	switch {
	case req.GetVolumeId() == "":
		return nil, missing("volume_id")
	case target == "":
		return nil, missing("target_path")
	}
	if err := d.empty(target); err != nil {
		return nil, err
	}
	if err := os.Remove(target); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, d.holdDevice(target, nil)
}
