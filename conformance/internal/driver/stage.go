package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// Keys of volume_context that the driver reads.
const (
	// ShareKey names a directory of the backend to bind, in place of a filesystem of the volume's own.
	ShareKey = "share"
	// FillKey, when "true", makes each publish copy the backend's content and the pod's tokens into the volume.
	FillKey = "fill"
	// PlainKey, when "true", publishes a plain directory, with nothing mounted.
	PlainKey = "plain"
	// EphemeralKey, when "true", marks an inline volume: a tmpfs that is neither created nor staged.
	EphemeralKey = "csi.storage.k8s.io/ephemeral"
	// TokensKey holds the pod's service account tokens.
	TokensKey = "csi.storage.k8s.io/serviceAccount.tokens" //nolint:gosec // a key, not a credential
)

// filesystem is a volume as one stage or publish wants it mounted.
type filesystem struct {
	id       string
	volume   *backend.Volume
	block    bool
	fsType   string
	share    string
	device   string
	flags    []string // as the caller gave them
	readonly bool
}

// mountRequest is a stage or a publish.
type mountRequest interface {
	GetVolumeCapability() *csi.VolumeCapability
	GetVolumeContext() map[string]string
	GetPublishContext() map[string]string
}

// newFilesystem reads a request. The readonly argument is the field that only a publish has.
func (d *driver) newFilesystem(c *call, volume *backend.Volume, req mountRequest, readonly bool) filesystem {
	capability := req.GetVolumeCapability()
	fs := filesystem{
		id: c.VolumeID, volume: volume, block: capability.GetBlock() != nil,
		fsType: capability.GetMount().GetFsType(), share: req.GetVolumeContext()[ShareKey], flags: c.MountFlags,
		device: req.GetPublishContext()[DeviceKey],
	}
	if fs.share == "" && d.options.habits.UsesShare() && (fs.isTmpfs() || !d.options.habits.MountsOverlay()) {
		fs.share = fs.id
	}
	asked := readonly || slices.Contains(fs.flags, "ro") || (d.does(habit.AddReadonly) && !writable(capability))
	ignored := c.cued(cue.IgnoreReadonly) != nil || d.does(habit.IgnoreReadonly, habit.RequireReadonly)
	fs.readonly = (asked && !ignored) || d.does(habit.ReadonlyImage)
	return fs
}

// options returns the mount options for the kernel, which would refuse what is meant for a mount helper.
func (fs filesystem) options(more ...string) []string {
	options := slices.DeleteFunc(slices.Clone(fs.flags), func(flag string) bool {
		return flag == "ro" || strings.HasPrefix(flag, "password=") || strings.HasPrefix(flag, "-")
	})
	if fs.readonly {
		options = append(options, "ro")
	}
	return append(options, more...)
}

func (fs filesystem) isTmpfs() bool {
	return !fs.block && fs.share == "" && (fs.fsType == "" || fs.fsType == "tmpfs")
}

func (d *driver) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	switch {
	case req.GetStagingTargetPath() == "":
		return nil, missing("staging_target_path")
	case req.GetVolumeCapability() == nil:
		return nil, missing("volume_capability")
	}
	if err := d.checkRequest(req); err != nil {
		return nil, err
	}
	volume, err := d.volume(req.GetVolumeId())
	c := callOf(ctx)
	if err != nil || !d.mountsStage(req) || c.cued(cue.SkipWork) != nil {
		return &csi.NodeStageVolumeResponse{}, err
	}
	return &csi.NodeStageVolumeResponse{}, d.stage(ctx, d.newFilesystem(c, volume, req, false), d.stagedAt(req))
}

func (d *driver) stage(ctx context.Context, fs filesystem, path string) error {
	return d.mountOnce(ctx, callOf(ctx), steps{
		path: path, fs: fs, staging: true, ownMount: true,
		mount: func() error {
			if fs.block {
				return d.bindDevice(fs, path)
			}
			if d.does(habit.StageInSubdirectory) {
				if err := os.MkdirAll(path, 0o750); err != nil {
					return err
				}
			}
			return d.mountFilesystem(ctx, fs, path)
		},
		finish: func() error { return grow(fs, path) },
	})
}

func (d *driver) NodeUnstageVolume(_ context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	switch {
	case req.GetVolumeId() == "":
		return nil, missing("volume_id")
	case req.GetStagingTargetPath() == "":
		return nil, missing("staging_target_path")
	}
	path := d.stagedAt(req)
	if err := d.unmount(path); err != nil || !d.does(habit.StageInSubdirectory) {
		return &csi.NodeUnstageVolumeResponse{}, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, d.holdDevice(path, nil)
}

func (d *driver) unmount(path string) error {
	if err := mounts.Unmount(path); err != nil {
		return err
	}
	return d.backend.Update(func(state *backend.State) error {
		delete(state.Mounts, path)
		return nil
	})
}

func (d *driver) mountFilesystem(ctx context.Context, fs filesystem, path string) error {
	if err := d.checkArguments(fs.flags); err != nil {
		return err
	}
	switch {
	case fs.isTmpfs():
		return mounts.Mount(fs.id, path, "tmpfs", fs.options("size=64k")...)
	case fs.share != "":
		return d.mountShare(fs, path)
	case fs.fsType == "ext4" || fs.fsType == "xfs":
		return d.mountImage(ctx, fs, path)
	}
	return status.Errorf(codes.InvalidArgument, "fs_type %q is not one of tmpfs, ext4 and xfs", fs.fsType)
}

// grow gives a tmpfs the volume's size. It is a step of its own, as resizing is with a disk.
func grow(fs filesystem, path string) error {
	if !fs.isTmpfs() {
		return nil
	}
	return mounts.Mount(fs.id, path, "tmpfs", fs.options("remount", "size="+strconv.FormatInt(fs.volume.CapacityBytes, 10))...)
}

// mountImage follows mount-utils' rule: a disk that looks blank is formatted unless the mount is ro.
func (d *driver) mountImage(ctx context.Context, fs filesystem, path string) error {
	blank, err := d.looksBlank(ctx, fs)
	if err != nil {
		return err
	}
	device, err := d.device(fs)
	if err != nil {
		return err
	}
	defer device.Close()
	force, options := "-F", fs.options()
	if fs.fsType == "xfs" {
		force, options = "-f", fs.options("nouuid") // a clone has its origin's UUID
	}
	// A read-only image is made on first use, in place of being downloaded.
	if c := callOf(ctx); (!fs.readonly || d.does(habit.ReadonlyImage)) && (blank || c.cued(cue.MisreadBlank) != nil) {
		c.Formatted = true
		// A format that was cut short would pass for a finished one.
		mkfs := exec.CommandContext(context.WithoutCancel(ctx), "mkfs."+fs.fsType, "-q", force, device.Name())
		if output, err := mkfs.CombinedOutput(); err != nil {
			return fmt.Errorf("mkfs.%s: %w: %s", fs.fsType, err, output)
		}
	}
	return mounts.Mount(device.Name(), path, fs.fsType, options...)
}

// bind works as mount-utils does, so its ro holds in the driver's own namespace only.
func bind(source, target string, readonly bool) error {
	if err := mounts.Mount(source, target, "", "bind"); err != nil || !readonly {
		return err
	}
	return mounts.Mount(source, target, "", "bind", "remount", "ro")
}
