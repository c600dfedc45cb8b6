package scenario

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// need returns why this machine cannot play a scenario, or nil.
type need func() error

func loopDevices() error { return canOpen("/dev/loop-control", "loop devices") }

func fuseDevice() error { return canOpen("/dev/fuse", "FUSE") }

func canOpen(path, what string) error {
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("needs %s: %w", what, err)
	}
	return device.Close()
}

func diskFilesystem(fsType string) []need {
	return []need{realRoot, loopDevices, func() error {
		if _, err := exec.LookPath("mkfs." + fsType); err != nil {
			return fmt.Errorf("needs mkfs.%s on PATH", fsType)
		}
		// Opening a context loads the module, and mounts nothing.
		fd, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
		if err != nil {
			return fmt.Errorf("needs %s in the kernel: %w", fsType, err)
		}
		return unix.Close(fd)
	}}
}

func realRoot() error {
	ids, err := os.ReadFile("/proc/self/uid_map")
	if err == nil && strings.Join(strings.Fields(string(ids)), " ") != "0 0 4294967295" {
		return errors.New("needs root: a user namespace cannot mount disks")
	}
	return nil
}
