//go:build long

package differential

import (
	"context"
	"errors"
	"os"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/habit"
)

// controller is the sidecars' part in a life.
type controller struct {
	*life
	provisioner *caller.Provisioner
	attacher    *caller.Attacher
}

// provide makes the life's volume.
func (c *controller) provide(ctx context.Context) (err error) {
	if c.habits.Has(habit.Inline) {
		c.volume = caller.Volume{ID: "csi-" + c.claim}
		return nil
	}
	wanted := caller.Volume{Block: c.use.block(), Size: 4 << 20}
	if !c.use.writes() {
		wanted.Mode = caller.ReadOnlyMany
	}
	if c.use == ext4Writer {
		wanted.FsType = "ext4"
	}
	c.provisioner = caller.NewProvisioner(c.conn)
	if c.volume, err = c.provisioner.Create(ctx, c.claim, wanted); err != nil || !wanted.Block {
		return err
	}
	image, err := os.OpenFile(c.rig.Backend.Image(c.volume.ID), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = image.WriteString(content)
	return errors.Join(err, image.Close())
}

func (c *controller) attach(ctx context.Context) (err error) {
	if c.habits.Has(habit.NoAttach) {
		return nil
	}
	if c.attacher, err = caller.NewAttacher(ctx, c.conn); err != nil {
		return err
	}
	return c.repeat(ctx, attached, func(ctx context.Context) error { return c.attacher.Attach(ctx, c.volume, nodeID) })
}

// free detaches and deletes the volume.
func (c *controller) free(ctx context.Context) error {
	// The sidecars restart when their connection ends, and so do not wait out its back-off.
	c.conn.ResetConnectBackoff()
	if c.attacher != nil {
		if err := c.repeat(ctx, volumeFreed, func(ctx context.Context) error { return c.attacher.Detach(ctx, c.volume, nodeID) }); err != nil {
			return err
		}
	}
	if c.provisioner == nil {
		return nil
	}
	return c.repeat(ctx, volumeFreed, func(ctx context.Context) error { return c.provisioner.Delete(ctx, c.claim) })
}
