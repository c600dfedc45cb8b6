package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/loop"
)

const (
	diskBytes = 128 << 10
	// maxPartitions is the kernel's limit for one device.
	maxPartitions = 255
	// uuidOffset is where ext4's first superblock has the UUID.
	uuidOffset = 1024 + 0x68
)

var errNoDisks = errors.New("disks need root, loop devices and mkfs.ext4")

// makeDisks sets each of devices to a block device with an ext4 of its own. They are partitions,
// because the kernel keeps a loop device after its use, and a thousand would stay on the machine.
func (b *bench) makeDisks(ctx context.Context, devices []string) error {
	image := filepath.Join(b.dir, "image")
	defer os.Remove(image) //nolint:errcheck // it ends with the namespace
	// Without checksums a copy can be given another UUID.
	mkfs := exec.CommandContext(ctx, "mkfs.ext4", "-qF", "-O", "^has_journal,^metadata_csum,^uninit_bg", image, fmt.Sprint(diskBytes>>10, "k"))
	if err := mkfs.Run(); err != nil {
		return fmt.Errorf("%w: %w", errNoDisks, err)
	}
	filesystem, err := os.ReadFile(image)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(devices, maxPartitions) {
		var all []byte
		for range some {
			_, _ = rand.Read(filesystem[uuidOffset:][:16]) // it never fails
			all = append(all, filesystem...)
		}
		if err := cmp.Or(os.Remove(image), os.WriteFile(image, all, 0o600)); err != nil { //nolint:gosec // in the bench's own directory
			return err
		}
		whole, err := loop.Attach(image, false)
		if err != nil {
			return fmt.Errorf("%w: %w", errNoDisks, err)
		}
		b.cleanups = append(b.cleanups, func() { _ = whole.Close() }) // nothing was written through it
		if err := partition(whole, some); err != nil {
			return err
		}
	}
	return nil
}

func partition(whole *os.File, devices []string) error {
	// Only a loop device that has this flag drops its partitions at its end.
	if err := unix.IoctlLoopSetStatus64(int(whole.Fd()), &unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_PARTSCAN}); err != nil { //nolint:gosec // a file descriptor
		return os.NewSyscallError("LOOP_SET_STATUS64", err)
	}
	for i := range devices {
		part := &unix.BlkpgPartition{Start: int64(i) * diskBytes, Length: diskBytes, Pno: int32(i + 1)}                                     //nolint:gosec // at most maxPartitions
		add := &unix.BlkpgIoctlArg{Op: unix.BLKPG_ADD_PARTITION, Datalen: int32(unsafe.Sizeof(*part)), Data: (*byte)(unsafe.Pointer(part))} //nolint:gosec // as the kernel takes it
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, whole.Fd(), unix.BLKPG, uintptr(unsafe.Pointer(add))); errno != 0 {                  //nolint:gosec // the same
			return os.NewSyscallError("BLKPG", errno)
		}
		devices[i] = fmt.Sprint(whole.Name(), "p", i+1)
	}
	return nil
}
