package driver

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

const (
	lateMountDelay = 300 * time.Millisecond
	freshTargetAge = 2 * time.Minute
)

// does reports whether the driver has one of the habits.
func (d *driver) does(habits ...habit.Habit) bool { return d.options.habits.Has(habits...) }

// habitError words an error as the real driver does, where --habit-error gives its text.
func (d *driver) habitError(h habit.Habit, cause error) error {
	return status.Error(codes.Internal, cmp.Or(d.options.habitErrors[h], cause.Error()))
}

// checkRequest refuses a stage or publish that the habits do not allow.
func (d *driver) checkRequest(req mountRequest) error {
	mount := req.GetVolumeCapability().GetMount()
	switch {
	case d.does(habit.NoBlock) && req.GetVolumeCapability().GetBlock() != nil:
		return status.Error(codes.InvalidArgument, "raw block volumes are not supported")
	case d.does(habit.RefuseMountFlags) && (len(mount.GetMountFlags()) > 0 || mount.GetFsType() != ""):
		return status.Error(codes.InvalidArgument, "mount flags and fs_type are not supported")
	case !d.does(habit.RefuseUnknownContext):
		return nil
	}
	for key := range req.GetVolumeContext() {
		if !slices.Contains([]string{ShareKey, SourceKey, FillKey, PlainKey, EphemeralKey, "storage.kubernetes.io/csiProvisionerIdentity"}, key) {
			return status.Errorf(codes.InvalidArgument, "volume context key %q is not supported", key)
		}
	}
	return nil
}

func (d *driver) checkPublish(req *csi.NodePublishVolumeRequest) error {
	switch {
	case d.does(habit.Inline) && req.GetVolumeContext()[EphemeralKey] != "true":
		return status.Error(codes.InvalidArgument, "only inline volumes are supported")
	case d.does(habit.RequireReadonly) && !req.GetReadonly():
		return status.Error(codes.InvalidArgument, "readonly must be true")
	}
	return d.checkRequest(req)
}

// checkArguments fails as a mount helper does when a flag is not one of its options.
func (d *driver) checkArguments(flags []string) error {
	if d.does(habit.FlagsAsArguments) && slices.ContainsFunc(flags, func(flag string) bool { return !strings.HasPrefix(flag, "-") }) {
		return errors.New("the mount helper failed: it takes one argument, and got more")
	}
	return nil
}

// mountsStage reports whether the stage of this volume leaves a mount.
func (d *driver) mountsStage(req mountRequest) bool {
	if !d.has(csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME) {
		return false
	}
	if req.GetVolumeCapability().GetBlock() != nil {
		return d.does(habit.StageInSubdirectory)
	}
	return d.options.habits.MountsStage()
}

type stagedRequest interface {
	GetVolumeId() string
	GetStagingTargetPath() string
}

// stagedAt returns where the volume's stage is mounted.
func (d *driver) stagedAt(req stagedRequest) string {
	if d.does(habit.StageInSubdirectory) {
		return filepath.Join(req.GetStagingTargetPath(), filepath.Base(req.GetVolumeId()))
	}
	return req.GetStagingTargetPath()
}

func (d *driver) looksFresh(target string) bool {
	if !d.does(habit.TrustFreshTarget) {
		return false
	}
	// Cached attributes will do, and so a FUSE daemon is not asked.
	var file unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, target, unix.AT_STATX_DONT_SYNC, unix.STATX_MTIME, &file)
	return err == nil && time.Since(time.Unix(file.Mtime.Sec, 0)) < freshTargetAge
}

// nowOrLate mounts at once, or in the background like a helper that forks before it mounts. Nobody hears of its failure then.
func (d *driver) nowOrLate(target string, mount func() error) error {
	if !d.does(habit.LateMount) {
		return mount()
	}
	done := make(chan struct{})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lateMounts[target] = done
	time.AfterFunc(lateMountDelay, func() {
		defer close(done)
		if err := mount(); err != nil {
			fmt.Fprintln(os.Stderr, "faultdriver: a late mount failed:", err)
		}
	})
	return nil
}

// startPod stands for the start of the pod at the target. That takes longer than a late mount, and starts a daemon in the pod.
func (d *driver) startPod(target string) error {
	d.mu.Lock()
	late := d.lateMounts[target]
	d.mu.Unlock()
	if late != nil {
		<-late
	}
	daemon, err := d.daemonAt(target)
	if daemon != nil {
		daemon.Start()
	}
	return err
}

func (d *driver) makeDeviceNode(fs filesystem, target string) error {
	device, err := d.device(fs)
	if err != nil {
		return err
	}
	var file unix.Stat_t
	if err = unix.Stat(device.Name(), &file); err == nil {
		err = unix.Mknod(target, unix.S_IFBLK|0o600, int(file.Rdev)) //nolint:gosec // a device number fits
	}
	if err != nil {
		return errors.Join(fmt.Errorf("making the device node %s: %w", target, err), device.Close())
	}
	return d.keepDevice(target, device)
}

// provideContent gives a driver that fills every volume something to fill them with.
func (d *driver) provideContent() error {
	if _, err := os.Stat(d.backend.Content()); err == nil || !d.does(habit.Refresh) {
		return nil
	}
	return os.WriteFile(d.backend.Content(), []byte("content\n"), 0o600)
}

// unmountDead touches only the paths that its backend knows, since other drivers may share the node.
func (d *driver) unmountDead() error {
	if !d.does(habit.UnmountDeadAtStart) {
		return nil
	}
	state, err := d.backend.Read()
	if err != nil {
		return err
	}
	for path := range state.Mounts {
		if errors.Is(d.probe(path), unix.ENOTCONN) {
			err = errors.Join(err, d.unmount(path))
		}
	}
	return err
}

// dropSession turns the other volumes of the session read-only, as ext4 does when it loses its disk.
func (d *driver) dropSession(id string) error {
	if !d.does(habit.DropSession) {
		return nil
	}
	state, err := d.backend.Read()
	if err != nil {
		return err
	}
	sessionOf := func(id string) string {
		if volume := state.Volumes[id]; volume != nil {
			return volume.Context[SessionKey]
		}
		return ""
	}
	for path, mount := range state.Mounts {
		if mount.VolumeID != id && sessionOf(id) != "" && sessionOf(mount.VolumeID) == sessionOf(id) {
			err = errors.Join(err, mounts.Mount(mount.VolumeID, path, "", "remount", "ro"))
		}
	}
	return err
}
