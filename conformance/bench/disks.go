package main

import (
	"cmp"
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
	"github.com/csiward/csiward/conformance/internal/must"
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
func (b *bench) makeDisks(devices []string) {
	image := filepath.Join(b.dir, "image")
	defer os.Remove(image) //nolint:errcheck // it ends with the namespace
	// Without checksums a copy can be given another UUID.
	mkfs := exec.CommandContext(b.ctx, "mkfs.ext4", "-qF", "-O", "^has_journal,^metadata_csum,^uninit_bg", image, fmt.Sprint(diskBytes>>10, "k"))
	err := mkfs.Run()
	must.Be(err == nil, "%w: %w", errNoDisks, err)
	filesystem := must.Get(os.ReadFile(image))
	for some := range slices.Chunk(devices, maxPartitions) {
		var all []byte
		for range some {
			_, _ = rand.Read(filesystem[uuidOffset:][:16]) // it never fails
			all = append(all, filesystem...)
		}
		must.Do(cmp.Or(os.Remove(image), os.WriteFile(image, all, 0o600))) //nolint:gosec // in the bench's own directory
		whole, err := loop.Attach(image, false)
		must.Be(err == nil, "%w: %w", errNoDisks, err)
		b.cleanUp(func() { _ = whole.Close() }) // nothing was written through it
		partition(whole, some)
	}
}

func partition(whole *os.File, devices []string) {
	// Only a loop device that has this flag drops its partitions at its end.
	info := &unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_PARTSCAN}
	must.Do(os.NewSyscallError("LOOP_SET_STATUS64", unix.IoctlLoopSetStatus64(int(whole.Fd()), info))) //nolint:gosec // a file descriptor
	for i := range devices {
		part := &unix.BlkpgPartition{Start: int64(i) * diskBytes, Length: diskBytes, Pno: int32(i + 1)}                                     //nolint:gosec // at most maxPartitions
		add := &unix.BlkpgIoctlArg{Op: unix.BLKPG_ADD_PARTITION, Datalen: int32(unsafe.Sizeof(*part)), Data: (*byte)(unsafe.Pointer(part))} //nolint:gosec // as the kernel takes it
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, whole.Fd(), unix.BLKPG, uintptr(unsafe.Pointer(add)))                                   //nolint:gosec // the same
		must.Be(errno == 0, "BLKPG: %w", errno)
		devices[i] = fmt.Sprint(whole.Name(), "p", i+1)
	}
}
