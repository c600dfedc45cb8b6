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
	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// Files that a publish with FillKey puts in a filesystem. A block volume gets the content at its start.
const (
	ContentFile = "content"
	TokensFile  = "tokens"
)

func (d *driver) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := d.checkPublish(req); err != nil {
		return nil, err
	}
	c, target := callOf(ctx), req.GetTargetPath()
	volume, err := d.publishable(req)
	if err != nil || c.cued(cue.SkipWork) != nil || d.looksFresh(target) {
		return &csi.NodePublishVolumeResponse{}, err
	}
	source, err := d.stageToBind(ctx, volume, req)
	if err != nil {
		return nil, err
	}
	if h := c.cued(cue.FailAndCleanUp); h != nil {
		return nil, cmp.Or(d.empty(req.GetTargetPath()), h.Status().Err())
	}
	fs := d.newFilesystem(c, volume, req, req.GetReadonly())
	return &csi.NodePublishVolumeResponse{}, d.mountOnce(ctx, c, steps{
		path: target, fs: fs, ownMount: source == "",
		mount:  func() error { return d.mountTarget(ctx, fs, source, req) },
		finish: func() error { return d.fill(fs, req) },
	})
}

// publishable returns the volume if nothing stands against the publish.
func (d *driver) publishable(req *csi.NodePublishVolumeRequest) (*backend.Volume, error) {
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
	volume, err := find(state.Volumes, "volume", req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return volume, checkSingleWriter(state, req)
}

// stageToBind returns the staged mount that a publish binds, or "" if the publish must mount the volume itself.
func (d *driver) stageToBind(ctx context.Context, volume *backend.Volume, req *csi.NodePublishVolumeRequest) (string, error) {
	if !d.mountsStage(req) || req.GetVolumeContext()[EphemeralKey] == "true" {
		return "", nil
	}
	c, path := callOf(ctx), d.stagedAt(req)
	if d.does(habit.SelfRepair, habit.RemountMissingStage) {
		if mounted, err := mounts.At(path); err != nil || (mounted && d.probe(path) == nil) {
			return path, err
		}
		return path, d.stage(ctx, d.newFilesystem(c, volume, req, false), path)
	}
	if c.cued(cue.BindUnchecked) != nil || d.does(habit.BindUnchecked) {
		return path, nil
	}
	staged, err := mounts.At(path)
	if err == nil && !staged {
		err = status.Errorf(codes.FailedPrecondition, "volume %q is not staged at %q", req.GetVolumeId(), req.GetStagingTargetPath())
	}
	return path, err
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

func (d *driver) mountTarget(ctx context.Context, fs filesystem, source string, req *csi.NodePublishVolumeRequest) error {
	target := req.GetTargetPath()
	switch {
	case fs.block && d.does(habit.DeviceNode):
		return d.makeDeviceNode(fs, target)
	case fs.block && source == "":
		return d.bindDevice(fs, target)
	case fs.block:
		return bindFile(source, target, fs.readonly)
	case d.does(habit.Symlink):
		return d.linkShare(fs, target)
	}
	if err := os.Mkdir(target, 0o750); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if req.GetVolumeContext()[PlainKey] == "true" || d.does(habit.PlainDirectory) {
		return nil
	}
	if source != "" {
		return d.nowOrLate(target, func() error { return bind(source, target, fs.readonly) })
	}
	if req.GetVolumeContext()[FillKey] == "true" || (d.does(habit.Refresh) && fs.share == "") {
		// Like a secrets driver, it needs to write, and leaves read-only to the container runtime.
		fs.readonly, fs.flags = false, nil
	}
	return d.nowOrLate(target, func() error {
		if err := d.mountFilesystem(ctx, fs, target); err != nil {
			return err
		}
		return grow(fs, target)
	})
}

func (d *driver) bindDevice(fs filesystem, target string) error {
	device, err := d.device(fs)
	if err != nil {
		return err
	}
	if err := bindFile(device.Name(), target, fs.readonly); err != nil {
		return errors.Join(err, device.Close())
	}
	return d.keepDevice(target, device)
}

func bindFile(source, target string, readonly bool) error {
	// Unlike an open, mknod does not reach a device that is already bound there.
	if err := syscall.Mknod(target, syscall.S_IFREG|0o600, 0); err != nil && !errors.Is(err, os.ErrExist) {
		return &os.PathError{Op: "create", Path: target, Err: err}
	}
	return bind(source, target, readonly)
}

// keepDevice keeps a target's device attached in place of the last one; nil keeps none.
func (d *driver) keepDevice(target string, device *os.File) error {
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

func (d *driver) fill(fs filesystem, req *csi.NodePublishVolumeRequest) error {
	if req.GetVolumeContext()[FillKey] != "true" && (fs.block || !d.does(habit.Refresh)) {
		return nil
	}
	content, err := os.ReadFile(d.backend.Content())
	if err != nil {
		return err
	}
	target := req.GetTargetPath()
	if fs.block {
		return d.fillDevice(target, content)
	}
	if d.options.habits.UsesShare() && fs.share != "" {
		target = d.backend.Share(fs.share)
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
	device, kept := d.devices[target]
	if !kept {
		return status.Errorf(codes.FailedPrecondition, "the device at %s belongs to another instance: unpublish it first", target)
	}
	_, err := device.WriteAt(content, 0)
	return errors.Join(err, device.Sync())
}

// empty unmounts a target, and takes out what fill put in a plain directory.
func (d *driver) empty(target string) error {
	// The files behind a symlink are the volume's own.
	if err := d.unmount(target); err != nil || d.does(habit.Symlink) {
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
	if d.does(habit.RefuseUnmounted) {
		if mounted, err := mounts.At(target); err != nil || !mounted {
			return nil, cmp.Or(err, status.Errorf(codes.Internal, "unmounting %s: not mounted", target))
		}
	}
	if err := cmp.Or(d.empty(target), d.dropSession(req.GetVolumeId())); err != nil {
		return nil, err
	}
	if d.does(habit.DeleteInline) {
		if err := d.deleteInline(req.GetVolumeId()); err != nil {
			return nil, err
		}
	}
	remove := os.Remove
	if d.does(habit.PlainDirectory) {
		remove = os.RemoveAll
	}
	if err := remove(target); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, d.keepDevice(target, nil)
}
