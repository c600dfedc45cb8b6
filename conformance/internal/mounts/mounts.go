// Package mounts makes and finds mounts by system call alone. Nothing in it asks a mounted
// filesystem for anything, so a dead or hung one cannot block it.
package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// At reports whether something is mounted at the path in this process's namespace.
func At(path string) (bool, error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(filepath.Clean(path)))
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	found, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(filepath.Join(parent, filepath.Base(path))))
	return len(found) > 0, err
}

// Mount mounts a filesystem with options as mount(8) spells them.
func Mount(source, target, fsType string, options ...string) error {
	generic := map[string]uintptr{
		"defaults": 0, "rw": 0, "ro": unix.MS_RDONLY, "remount": unix.MS_REMOUNT, "bind": unix.MS_BIND,
		"nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC, "sync": unix.MS_SYNCHRONOUS,
		"noatime": unix.MS_NOATIME, "nodiratime": unix.MS_NODIRATIME, "relatime": unix.MS_RELATIME,
	}
	var flags uintptr
	var data []string
	for _, option := range options {
		if flag, ok := generic[option]; ok {
			flags |= flag
		} else {
			data = append(data, option)
		}
	}
	if err := unix.Mount(source, target, fsType, flags, strings.Join(data, ",")); err != nil {
		return fmt.Errorf("mounting %s at %s with options %v: %w", source, target, options, err)
	}
	return nil
}

// Unmount removes every mount stacked at the path. It fails on one that is busy.
func Unmount(path string) error {
	for {
		mounted, err := At(path)
		if err != nil || !mounted {
			return err
		}
		if err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); err != nil {
			return fmt.Errorf("unmounting %s: %w", path, err)
		}
	}
}
