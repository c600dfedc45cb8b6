package driver

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// shareDir returns the directory of the backend that holds the volume's files.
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
	spec := fuse.Spec{Source: "faultdriver-" + rand.Text(), Files: dir, Readonly: fs.readonly}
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
	if err := unix.Statfs(path, new(unix.Statfs_t)); err != nil {
		return &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return nil
}
