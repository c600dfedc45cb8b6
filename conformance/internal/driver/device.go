package driver

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/image"
	"github.com/csiward/csiward/conformance/internal/loop"
	"github.com/csiward/csiward/internal/wait"
)

const (
	// DeviceKey is the key of publish_context that names a device to use, in place of a loop device on the volume's image.
	DeviceKey = "device"
	// NotReady is in the line that the driver prints when it has looked at a device too early.
	NotReady = "is not ready, and so looks blank"

	// signatureBytes covers the superblocks of ext4 and XFS.
	signatureBytes = 4096
)

func (d *driver) device(fs filesystem) (*os.File, error) {
	if fs.device != "" {
		return os.Open(fs.device)
	}
	// A filesystem that is mounted through two devices at once damages itself.
	if !fs.block && !fs.readonly && d.does(habit.NoStage, habit.EmptyStage) {
		if device := loop.Find(d.backend.Image(fs.id)); device != nil {
			return device, nil
		}
	}
	return loop.Attach(d.backend.Image(fs.id), fs.volume.Readonly || fs.volume.Attachments[d.options.nodeID].Readonly)
}

// looksBlank takes a device that cannot be read for blank, as blkid's exit code does.
// It returns only once the device is there, which stands for one that appears just before mkfs.
func (d *driver) looksBlank(ctx context.Context, fs filesystem) (bool, error) {
	if fs.device == "" {
		blocks, err := image.Blocks(d.backend.Image(fs.id))
		return len(blocks) == 0, err
	}
	start, err := readStart(fs.device)
	if err == nil {
		return !slices.ContainsFunc(start, func(b byte) bool { return b != 0 }), nil
	}
	fmt.Fprintf(os.Stderr, "faultdriver: %q %s\n", fs.device, NotReady)
	for ; err != nil; _, err = readStart(fs.device) {
		if wait.Sleep(ctx, 10*time.Millisecond) != nil {
			return false, err
		}
	}
	return true, nil
}

func readStart(path string) ([]byte, error) {
	device, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	start := make([]byte, signatureBytes)
	_, err = io.ReadFull(device, start)
	return start, err
}

// growXFS grows the filesystem to the size that its device has now, whatever was asked for.
func growXFS(ctx context.Context, path string) error {
	if output, err := exec.CommandContext(ctx, "xfs_growfs", path).CombinedOutput(); err != nil {
		return fmt.Errorf("xfs_growfs: %w: %s", err, output)
	}
	return nil
}
