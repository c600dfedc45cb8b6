package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// steps is the work of a stage or publish.
type steps struct {
	path    string
	fs      filesystem
	staging bool
	// ownMount is false for a bind of the stage.
	ownMount      bool
	mount, finish func() error
}

// mountOnce does the two steps of a stage or publish. A repeat skips the first and does the second again.
func (d *driver) mountOnce(ctx context.Context, c *call, s steps) error {
	mounted, err := d.existingMount(s)
	if err != nil {
		return err
	}
	if mounted && d.trustsMount(c, s) {
		return nil
	}
	if _, attached := s.fs.volume.Attachments[d.options.nodeID]; !attached && !mounted && d.does(habit.NeedsAttach) {
		return d.habitError(habit.NeedsAttach, fmt.Errorf("the device of volume %q does not exist", s.fs.id))
	}
	wanted := backend.Mount{VolumeID: s.fs.id, Readonly: s.fs.readonly, Staging: s.staging}
	err = d.backend.Update(func(state *backend.State) error {
		if old, known := state.Mounts[s.path]; mounted && known && old != wanted {
			return status.Errorf(codes.AlreadyExists, "%s has volume %q with readonly=%t", s.path, old.VolumeID, old.Readonly)
		}
		state.Mounts[s.path] = wanted
		return nil
	})
	if err == nil && !mounted {
		err = mountUnlessCued(c, s)
	}
	if err != nil {
		return err
	}
	err = d.afterMount(ctx, c, s, !mounted)
	if err != nil && !mounted && d.does(habit.UndoFailedMount) {
		if undoErr := d.unmount(s.path); undoErr != nil {
			return errors.Join(err, undoErr)
		}
	}
	return err
}

func mountUnlessCued(c *call, s steps) error {
	h := c.cued(cue.FailMount)
	if h == nil {
		return s.mount()
	}
	if !s.staging && !s.fs.block {
		if err := os.MkdirAll(s.path, 0o750); err != nil {
			return err
		}
	}
	return h.Status().Err()
}

// existingMount reports whether the driver finds the mount step done.
func (d *driver) existingMount(s steps) (bool, error) {
	if (s.fs.block && d.does(habit.DeviceNode)) || (!s.fs.block && d.does(habit.Symlink)) {
		if info, err := os.Lstat(s.path); err == nil && info.Mode()&(os.ModeDevice|os.ModeSymlink) != 0 {
			return true, nil
		}
	}
	mounted, err := mounts.At(s.path)
	if err != nil || !mounted || (!s.staging && d.does(habit.MountAgain)) {
		return false, err
	}
	if !d.does(habit.RemountDead, habit.DropDead, habit.RemountMissingStage) {
		return true, nil
	}
	switch err := d.probe(s.path); {
	case err != nil && d.does(habit.RemountDead):
		return false, d.unmount(s.path)
	case err != nil && d.does(habit.DropDead):
		return false, cmp.Or(d.unmount(s.path), d.habitError(habit.DropDead, err))
	default:
		return true, err
	}
}

func (d *driver) trustsMount(c *call, s steps) bool {
	if s.staging {
		return c.cued(cue.TrustMount) != nil || d.does(habit.TrustMount, habit.ResizeAfterMount)
	}
	return c.cued(cue.TrustMount) != nil || (d.does(habit.TrustMount) && !d.does(habit.Refresh))
}

func (d *driver) afterMount(ctx context.Context, c *call, s steps, isNew bool) error {
	if h := c.cued(cue.SlowAfterMount); h != nil {
		if err := d.wait(ctx, h); err != nil {
			return err
		}
	}
	if h := c.cued(cue.FailAfterMount); h != nil {
		if h.For > 0 {
			_ = d.wait(context.WithoutCancel(ctx), h) // however the wait ends, the cue's error follows
		}
		return h.Status().Err()
	}
	if !isNew || s.fs.block {
		return s.finish()
	}
	if h := c.cued(cue.FailChmod); h != nil && d.does(habit.ChmodAfterMount) {
		return d.habitError(habit.ChmodAfterMount, errors.New(cmp.Or(h.Message, "chmod: operation not permitted")))
	}
	// The driver must not wait on its own FUSE daemon, and the kernel refuses a read-only mount without asking that.
	if d.does(habit.ChmodAfterMount) && (s.fs.readonly || !d.does(habit.Fuse)) {
		if err := os.Chmod(s.path, 0o777); err != nil { //nolint:gosec // the habit is to open the volume to all
			return d.habitError(habit.ChmodAfterMount, err)
		}
	}
	if h := c.cued(cue.FailResize); h != nil && s.ownMount && d.does(habit.ResizeAfterMount) {
		return d.habitError(habit.ResizeAfterMount, errors.New(cmp.Or(h.Message, "resizing the filesystem failed")))
	}
	return s.finish()
}

// Keys of volume_context that the driver reads.
const (
	// ShareKey names a directory of the backend to bind, in place of a filesystem of the volume's own.
	ShareKey = "share"
	// SourceKey names a real share, such as HOST:/PATH, which is mounted with the fs_type and the mount flags.
	SourceKey = "source"
	// SessionKey names a connection that volumes share. Only habit.DropSession reads it.
	SessionKey = "session"
	// FillKey, when "true", makes each publish copy the backend's content and the pod's tokens into the volume.
	FillKey = "fill"
	// PlainKey, when "true", publishes a plain directory, with nothing mounted.
	PlainKey = "plain"
	// EphemeralKey, when "true", marks an inline volume: a tmpfs that is neither created nor staged.
	EphemeralKey = "csi.storage.k8s.io/ephemeral"
	// TokensKey has the pod's service account tokens.
	TokensKey = "csi.storage.k8s.io/serviceAccount.tokens" //nolint:gosec // a key, not a credential
)

func (d *driver) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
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
	path := d.stagedAt(req)
	if err := d.unmount(path); err != nil || !d.does(habit.StageInSubdirectory) {
		return &csi.NodeUnstageVolumeResponse{}, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, d.keepDevice(path, nil)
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
