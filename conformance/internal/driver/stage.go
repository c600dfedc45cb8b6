package driver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/image"
	"github.com/csiward/csiward/conformance/internal/loop"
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
	fsType   string
	share    string
	options  []string
	readonly bool
}

func newFilesystem(c *call, volume *backend.Volume, capability *csi.VolumeCapability, volumeContext map[string]string) filesystem {
	fs := filesystem{
		id: c.VolumeID, volume: volume, fsType: capability.GetMount().GetFsType(), share: volumeContext[ShareKey],
		// A password is for a mount helper, and the kernel would refuse it.
		options: slices.DeleteFunc(slices.Clone(c.MountFlags), func(flag string) bool { return flag == "ro" || strings.HasPrefix(flag, "password=") }),
	}
	if (c.Readonly || slices.Contains(c.MountFlags, "ro")) && c.cued(cue.IgnoreReadonly) == nil {
		fs.readonly, fs.options = true, append(fs.options, "ro")
	}
	return fs
}

func (fs filesystem) isTmpfs() bool {
	return fs.share == "" && (fs.fsType == "" || fs.fsType == "tmpfs")
}

func (d *driver) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	switch {
	case req.GetStagingTargetPath() == "":
		return nil, missing("staging_target_path")
	case req.GetVolumeCapability() == nil:
		return nil, missing("volume_capability")
	}
	volume, err := d.volume(req.GetVolumeId())
	if err != nil || req.GetVolumeCapability().GetBlock() != nil {
		return &csi.NodeStageVolumeResponse{}, err
	}
	c, path := callOf(ctx), req.GetStagingTargetPath()
	fs := newFilesystem(c, volume, req.GetVolumeCapability(), req.GetVolumeContext())
	return &csi.NodeStageVolumeResponse{}, d.mountOnce(c, backend.Mount{VolumeID: fs.id, Readonly: fs.readonly, Staging: true},
		func() error { return d.mountFilesystem(ctx, fs, path) },
		func() error { return grow(fs, path) })
}

func (d *driver) NodeUnstageVolume(_ context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	switch {
	case req.GetVolumeId() == "":
		return nil, missing("volume_id")
	case req.GetStagingTargetPath() == "":
		return nil, missing("staging_target_path")
	}
	return &csi.NodeUnstageVolumeResponse{}, d.unmount(req.GetStagingTargetPath())
}

// mountOnce is the two steps of a stage or publish. A repeat skips the first and does the second again.
func (d *driver) mountOnce(c *call, wanted backend.Mount, mount, finish func() error) error {
	mounted, err := mounts.At(c.Path)
	if err != nil {
		return err
	}
	if mounted && c.cued(cue.TrustMount) != nil {
		return nil
	}
	err = d.backend.Update(func(state *backend.State) error {
		if old, known := state.Mounts[c.Path]; mounted && known && old != wanted {
			return status.Errorf(codes.AlreadyExists, "%s has volume %q with readonly=%t", c.Path, old.VolumeID, old.Readonly)
		}
		state.Mounts[c.Path] = wanted
		return nil
	})
	if err == nil && !mounted {
		err = mount()
	}
	if err != nil {
		return err
	}
	if h := c.cued(cue.FailAfterMount); h != nil {
		if h.For > 0 {
			_ = d.wait(context.Background(), h) // however the wait ends, the cue's error follows
		}
		return h.Status().Err()
	}
	return finish()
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
	switch {
	case fs.isTmpfs():
		return mounts.Mount(fs.id, path, "tmpfs", append(fs.options, "size=64k")...)
	case fs.share != "" && !filepath.IsLocal(fs.share):
		return status.Errorf(codes.InvalidArgument, "share %q leaves the backend", fs.share)
	case fs.share != "":
		return bind(d.backend.Share(fs.share), path, fs.readonly)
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
	return mounts.Mount(fs.id, path, "tmpfs", append(fs.options, "remount", "size="+strconv.FormatInt(fs.volume.CapacityBytes, 10))...)
}

// mountImage follows mount-utils' rule: a disk that looks blank is formatted unless the mount is ro.
func (d *driver) mountImage(ctx context.Context, fs filesystem, path string) error {
	blocks, err := image.Blocks(d.backend.Image(fs.id))
	if err != nil {
		return err
	}
	device, err := d.device(fs)
	if err != nil {
		return err
	}
	defer device.Close()
	force := "-F"
	if fs.fsType == "xfs" {
		force, fs.options = "-f", append(fs.options, "nouuid") // a clone has its origin's UUID
	}
	if c := callOf(ctx); !fs.readonly && (len(blocks) == 0 || c.cued(cue.MisreadBlank) != nil) {
		c.Formatted = true
		// A format that was cut short would pass for a finished one.
		mkfs := exec.CommandContext(context.WithoutCancel(ctx), "mkfs."+fs.fsType, "-q", force, device.Name())
		if output, err := mkfs.CombinedOutput(); err != nil {
			return fmt.Errorf("mkfs.%s: %w: %s", fs.fsType, err, output)
		}
	}
	return mounts.Mount(device.Name(), path, fs.fsType, fs.options...)
}

func (d *driver) device(fs filesystem) (*os.File, error) {
	return loop.Attach(d.backend.Image(fs.id), fs.volume.Readonly || fs.volume.Attachments[d.options.nodeID].Readonly)
}

// bind works as mount-utils does, so its ro holds in the driver's own namespace only.
func bind(source, target string, readonly bool) error {
	if err := mounts.Mount(source, target, "", "bind"); err != nil || !readonly {
		return err
	}
	return mounts.Mount(source, target, "", "bind", "remount", "ro")
}
