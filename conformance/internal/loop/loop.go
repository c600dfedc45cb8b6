// Package loop attaches image files to loop devices that cannot outlive their users.
package loop

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Attach returns an open device backed by the image. The kernel detaches it
// once that file is closed and no filesystem is mounted from it.
func Attach(image string, readonly bool) (*os.File, error) {
	mode, flags := os.O_RDWR, uint32(unix.LO_FLAGS_AUTOCLEAR)
	if readonly {
		mode, flags = os.O_RDONLY, flags|unix.LO_FLAGS_READ_ONLY
	}
	backing, err := os.OpenFile(image, mode, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	config := &unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: flags}} //nolint:gosec // descriptors are small
	for attempt := 1; ; attempt++ {
		device, err := configureFree(config, mode)
		// Another process can take the free device first, or still be giving it up.
		lostRace := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO)
		if !lostRace || attempt == 200 {
			return device, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// Find opens a writable device that the image backs already, or returns nil.
func Find(image string) *os.File {
	var want unix.Stat_t
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file") // the pattern is valid
	for _, file := range files {
		if backing, _ := os.ReadFile(file); string(backing) != image+"\n" || unix.Stat(image, &want) != nil {
			continue
		}
		device, err := os.Open(filepath.Join("/dev", filepath.Base(filepath.Dir(filepath.Dir(file)))))
		if err != nil {
			continue
		}
		info, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
		if err == nil && info.Device == want.Dev && info.Inode == want.Ino && info.Flags&unix.LO_FLAGS_READ_ONLY == 0 {
			return device
		}
		_ = device.Close() // it was only asked
	}
	return nil
}

func configureFree(config *unix.LoopConfig, mode int) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, fmt.Errorf("finding a free loop device: %w", err)
	}
	device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), mode, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), config); err != nil {
		return nil, errors.Join(fmt.Errorf("configuring %s: %w", device.Name(), err), device.Close())
	}
	return device, nil
}

// Rescan gives the device the size that its image has now.
func Rescan(device *os.File) error {
	return unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0)
}
