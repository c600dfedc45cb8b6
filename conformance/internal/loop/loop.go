// Package loop attaches image files to loop devices that cannot outlive their users.
package loop

import (
	"errors"
	"fmt"
	"os"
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
