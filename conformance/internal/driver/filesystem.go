package driver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/image"
	"github.com/csiward/csiward/conformance/internal/loop"
	"github.com/csiward/csiward/conformance/internal/mounts"
	"github.com/csiward/csiward/internal/wait"
)

// filesystem is a volume as one stage or publish wants it mounted.
type filesystem struct {
	id       string
	volume   *backend.Volume
	block    bool
	fsType   string
	share    string
	device   string
	source   string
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
		device: req.GetPublishContext()[DeviceKey], source: req.GetVolumeContext()[SourceKey],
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

func (d *driver) mountFilesystem(ctx context.Context, fs filesystem, path string) error {
	if err := d.checkArguments(fs.flags); err != nil {
		return err
	}
	switch {
	case fs.source != "":
		return mountSource(ctx, fs, path)
	case fs.isTmpfs():
		return mounts.Mount(fs.id, path, "tmpfs", fs.options("size=64k")...)
	case fs.share != "":
		return d.mountShare(fs, path)
	case fs.fsType == "ext4" || fs.fsType == "xfs":
		return d.mountImage(ctx, fs, path)
	}
	return status.Errorf(codes.InvalidArgument, "fs_type %q is not one of tmpfs, ext4 and xfs", fs.fsType)
}

// mountSource runs mount(8), whose helpers find the server. As in real drivers, it goes on when the caller has given up.
func mountSource(ctx context.Context, fs filesystem, path string) error {
	options := append([]string{"defaults"}, fs.flags...)
	if fs.readonly {
		options = append(options, "ro")
	}
	if err := run(context.WithoutCancel(ctx), "mount", "-t", fs.fsType, "-o", strings.Join(options, ","), "--", fs.source, path); err != nil {
		return status.Error(codes.Internal, err.Error())
	}
	return nil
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
		if err := run(context.WithoutCancel(ctx), "mkfs."+fs.fsType, "-q", force, device.Name()); err != nil {
			return err
		}
	}
	return mounts.Mount(device.Name(), path, fs.fsType, options...)
}

// bind works as mount-utils does, so its ro applies in the driver's own namespace only.
func bind(source, target string, readonly bool) error {
	if err := mounts.Mount(source, target, "", "bind"); err != nil || !readonly {
		return err
	}
	return mounts.Mount(source, target, "", "bind", "remount", "ro")
}

const (
	// DeviceKey is the key of publish_context that names a device to use, in place of a loop device on the volume's image.
	DeviceKey = "device"
	// NotReady is in the line that the driver prints when it has looked at a device too early.
	NotReady = "is not ready, and so looks blank"

	// signatureBytes covers the superblocks of ext4 and XFS.
	signatureBytes = 4096
)

func (d *driver) device(fs filesystem) (*os.File, error) {
	if fs.device != "" {
		return os.Open(fs.device)
	}
	// A filesystem that is mounted through two devices at once damages itself.
	if !fs.block && !fs.readonly && d.does(habit.NoStage, habit.EmptyStage) {
		if device := loop.Find(d.backend.Image(fs.id)); device != nil {
			return device, nil
		}
	}
	return loop.Attach(d.backend.Image(fs.id), fs.volume.Readonly || fs.volume.Attachments[d.options.nodeID].Readonly)
}

// looksBlank takes a device that cannot be read for blank, as blkid's exit code does.
// It returns only once the device is there, which stands for one that appears just before mkfs.
func (d *driver) looksBlank(ctx context.Context, fs filesystem) (bool, error) {
	if fs.device == "" {
		blocks, err := image.Blocks(d.backend.Image(fs.id))
		return len(blocks) == 0, err
	}
	start, err := readStart(fs.device)
	if err == nil {
		return !slices.ContainsFunc(start, func(b byte) bool { return b != 0 }), nil
	}
	fmt.Fprintf(os.Stderr, "faultdriver: %q %s\n", fs.device, NotReady)
	for ; err != nil; _, err = readStart(fs.device) {
		if wait.Sleep(ctx, 10*time.Millisecond) != nil {
			return false, err
		}
	}
	return true, nil
}

func readStart(path string) ([]byte, error) {
	device, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	start := make([]byte, signatureBytes)
	_, err = io.ReadFull(device, start)
	return start, err
}

func run(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return nil
}

// shareDir returns the directory of the backend with the volume's files.
func (d *driver) shareDir(fs filesystem) (string, error) {
	if !filepath.IsLocal(fs.share) {
		return "", status.Errorf(codes.InvalidArgument, "share %q leaves the backend", fs.share)
	}
	dir := d.backend.Share(fs.share)
	if d.options.habits.UsesShare() {
		return dir, os.MkdirAll(dir, 0o750)
	}
	return dir, nil
}

func (d *driver) linkShare(fs filesystem, target string) error {
	dir, err := d.shareDir(fs)
	if err != nil {
		return err
	}
	return os.Symlink(dir, target)
}

func (d *driver) mountShare(fs filesystem, path string) error {
	dir, err := d.shareDir(fs)
	if err != nil {
		return err
	}
	if d.options.habits.MountsOverlay() {
		return d.mountOverlay(fs, dir, path)
	}
	if !d.does(habit.Fuse) {
		return bind(dir, path, fs.readonly)
	}
	spec := fuse.Spec{Source: "faultdriver-" + rand.Text(), Files: dir, Readonly: fs.readonly, Cached: d.does(habit.TrustCachedStat)}
	d.mu.Lock()
	defer d.mu.Unlock()
	daemon, err := spec.Mount(path)
	if err != nil {
		return err
	}
	d.daemons[spec.Source] = daemon
	if !d.does(habit.DaemonInPod) {
		daemon.Start()
	}
	return nil
}

// mountOverlay shows a directory as a filesystem of its own that is not a tmpfs. Unlike a disk, that needs no device and no mkfs.
func (d *driver) mountOverlay(fs filesystem, dir, path string) error {
	scratch := filepath.Join(d.backend.Dir(), "overlays", rand.Text())
	empty, work := filepath.Join(scratch, "empty"), filepath.Join(scratch, "work")
	if err := errors.Join(os.MkdirAll(empty, 0o750), os.MkdirAll(work, 0o750)); err != nil {
		return err
	}
	// With an index the kernel would refuse a second mount of the volume.
	return mounts.Mount(fs.id, path, "overlay", fs.options("index=off", "lowerdir="+empty, "upperdir="+dir, "workdir="+work)...)
}

// deleteInline deletes the files of a volume that was never created.
func (d *driver) deleteInline(id string) error {
	if _, err := d.volume(id); status.Code(err) != codes.NotFound || id != filepath.Base(id) || strings.Trim(id, "./") == "" {
		return err
	}
	return os.RemoveAll(d.backend.Share(id))
}

// daemonAt returns this instance's daemon for the top mount at the path, or nil.
func (d *driver) daemonAt(path string) (*fuse.Daemon, error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	path = filepath.Join(parent, filepath.Base(path))
	found, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	if err != nil || len(found) == 0 {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.daemons[found[len(found)-1].Source], nil
}

// probe returns the error of a dead mount. It does not ask the instance's own daemons:
// a process that is killed while it waits for itself can never exit.
func (d *driver) probe(path string) error {
	if own, err := d.daemonAt(path); err != nil || own != nil {
		return err
	}
	if d.does(habit.TrustCachedStat) {
		_, err := os.Stat(path)
		return err
	}
	if err := unix.Statfs(path, new(unix.Statfs_t)); err != nil {
		return &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return nil
}
