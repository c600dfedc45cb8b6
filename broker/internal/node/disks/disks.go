// Package disks says which block device a path shows, and what else is on that device.
// It opens no device, touches a mount only through a probe, and needs no privilege.
package disks

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// probeLimit is how long a local filesystem has to answer (G11).
	probeLimit = 1500 * time.Millisecond
	// extInodeBytes is what mke2fs gives an inode unless it is told otherwise.
	extInodeBytes = 256
)

// Source is where one driver's facts about disks come from.
type Source struct {
	Table    *mounts.Table
	Book     *journal.Book
	StateDir string

	mu sync.Mutex
	// sole has, for each device, the last time that one volume was found to have it alone.
	sole map[string]soleUse
}

type soleUse struct {
	volume string
	at     mounts.Moment
}

// inquiry is one question about a disk.
type inquiry struct {
	*Source
	ctx    context.Context //nolint:containedctx // the question's own
	volume string
	probe  bool
	// missed is set once a look or a probe has gone unanswered.
	missed bool
}

// At returns nil unless the path shows the whole of a block device. Without probe it leaves out what only a
// mount can say, such as a filesystem's size and ID. Unless it is sure, the device may have more users than it names.
func (s *Source) At(ctx context.Context, volume, path string, state mounts.PathState, probe bool) (d *policy.Disk, sure bool) {
	in, d, top := &inquiry{Source: s, ctx: ctx, volume: volume, probe: probe}, &policy.Disk{}, state.Top
	if top != nil && wholeFilesystem(top) {
		d.Device = top.Device
	} else if d.Device = in.nodeDevice(state); d.Device == "" {
		return nil, !in.missed
	}
	d.SizeBytes, d.NodePath = int64(mounts.Sys.Device(d.Device).Bytes), s.nodePath(d.Device, state) //nolint:gosec // no disk has 8 EiB
	if top != nil {
		path = top.Point
	}
	if probe && top != nil && top.Local() {
		found := s.Table.Probe(ctx, state, mounts.Ask{Kind: prober.Superblock, Limit: probeLimit})
		d.FilesystemBytes, d.FilesystemId = filesystemBytes(top.FsType, found.Usage), found.FilesystemID
	}
	in.findOthers(d, path)
	return d, !in.missed
}

// Ready reports whether the path is a block device with a size.
func (s *Source) Ready(device string) bool {
	return mounts.Sys.Device(s.Table.DeviceUnderDev(device)).Bytes > 0
}

// filesystemBytes adds the tables of inodes, which statfs leaves out on ext4. They can be a quarter of the disk.
func filesystemBytes(fsType string, u prober.Usage) int64 {
	if strings.HasPrefix(fsType, "ext") {
		u.Bytes += u.Inodes * extInodeBytes
	}
	return int64(u.Bytes) //nolint:gosec // no disk has 8 EiB
}

// nodeDevice returns the block device whose node is at the path, or "".
func (in *inquiry) nodeDevice(at mounts.PathState) string {
	node, known := at.Node()
	if !known && in.probe {
		answer := in.Table.Probe(in.ctx, at, mounts.Ask{Limit: probeLimit})
		node, known = answer.Node, answer.Health == policy.Health_HEALTHY
	}
	in.missed = in.missed || !known || at.TimedOut
	if node.Removed {
		return ""
	}
	return node.Device
}

// nodePath names the node's own directory that is on the device, or on a partition or a mapping of it.
// In a container, "/" is none of the node's, but the runtime binds /etc/hostname from where it keeps its containers.
func (s *Source) nodePath(device string, state mounts.PathState) string {
	for _, own := range []struct{ name, device string }{
		{"kubelet directory", state.ParentDevice}, {"/", s.Table.RootDevice()}, {s.StateDir, s.Table.DeviceOf(s.StateDir)},
		{"container storage", s.Table.DeviceOf("/etc/hostname")},
	} {
		if own.device != "" && mounts.Sys.RestsOn(own.device, device) {
			return own.name
		}
	}
	return ""
}

// findOthers trusts only what is mounted now, since device numbers are used again. Each pod of a volume
// adds a mount, so while the volume has the device, those that were found to be its own are not gone through again.
func (in *inquiry) findOthers(d *policy.Disk, path string) {
	in.mu.Lock()
	known := in.sole[d.Device]
	in.mu.Unlock()
	if d.Accepted = known.volume == in.volume && in.has(d.Device); !d.Accepted {
		known = soleUse{volume: in.volume}
	}
	places, now := in.placesOf(d.Device, known.at)
	for _, way := range mounts.Sys.Ways(d.Device) {
		if way != d.Device {
			more, _ := in.placesOf(way, known.at)
			places = append(places, more...)
		}
	}
	for _, points := range places {
		records, own := in.recordsFor(points), slices.Contains(points, path)
		var other journal.Record
		for _, r := range records {
			switch succeeded := !r.Success.IsZero(); {
			case r.Volume == in.volume:
				own, d.Accepted = true, d.Accepted || succeeded
			case succeeded:
				other = r
			}
		}
		switch {
		case own:
		case other.Exists():
			d.OtherVolumeId, d.OtherMount = other.Volume, points[0]
		default:
			d.OtherMount = cmp.Or(d.OtherMount, points[0])
		}
	}
	if d.OtherMount == "" && !in.missed {
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.sole == nil {
			in.sole = map[string]soleUse{}
		}
		in.sole[d.Device] = soleUse{in.volume, now}
	}
}

// has reports whether a stage or publish of the volume that has succeeded is seen to show the device.
func (in *inquiry) has(device string) bool {
	for r := range in.Book.Each(in.volume) {
		if r.Subject == method.Attach || r.Success.IsZero() {
			continue
		}
		at := in.Table.Look(r.Location)
		if node, _ := at.Node(); node.Device == device || at.Top != nil && wholeFilesystem(at.Top) && at.Top.Device == device {
			return true
		} else if at.TimedOut {
			break
		}
	}
	return false
}

// placesOf returns each place that shows the device, as the paths at which it is visible. It may leave out those from before the moment.
func (in *inquiry) placesOf(device string, after mounts.Moment) (places [][]string, now mounts.Moment) {
	shown, now, err := in.Table.OfDevice(device, after)
	in.missed = in.missed || err != nil
	for _, m := range shown {
		// A bind of a tmpfs would take a probe, which is not for the mounts of others.
		if !m.MaybeNode || (m.InDev || len(in.recordsFor(m.Points)) > 0) && in.nodeDevice(in.Table.Look(m.Points[0])) == device {
			places = append(places, m.Points)
		}
	}
	// Some drivers make a raw block target with mknod.
	for r := range in.Book.With(journal.BareBlock, "") {
		if at := in.Table.Look(r.Location); !at.Mounted && in.nodeDevice(at) == device {
			places = append(places, []string{r.Location})
		}
	}
	return places, now
}

// recordsFor looks at the parents too, since some drivers mount in a folder of the staging path.
func (s *Source) recordsFor(points []string) (records []journal.Record) {
	for _, point := range points {
		for _, path := range []string{point, filepath.Dir(point)} {
			records = append(records, s.Book.OthersAtPath(journal.Key{Location: path})...)
		}
	}
	return slices.DeleteFunc(records, func(r journal.Record) bool { return r.Subject != method.Stage && r.Subject != method.Publish })
}

// wholeFilesystem is false for a folder, and for what has no block device: the kernel gives those major 0.
func wholeFilesystem(m *mounts.Mount) bool {
	return m.Filesystem().Root == "/" && !strings.HasPrefix(m.Device, "0:")
}
