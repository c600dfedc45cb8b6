package driver

import (
	"cmp"
	"context"
	"errors"
	"os"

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
	if !d.does(habit.RemountDead, habit.RemountMissingStage) {
		return true, nil
	}
	if err := d.probe(s.path); err == nil || !d.does(habit.RemountDead) {
		return true, err
	}
	return false, d.unmount(s.path)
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
