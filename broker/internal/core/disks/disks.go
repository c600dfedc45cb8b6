// Package disks says which block device a path shows, and what else is on that
// device. It opens no device, writes nothing and needs no privilege.
package disks

import (
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/broker/internal/core/journal"
	"github.com/csiward/csiward/broker/internal/core/mounts"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// limit is how long a call waits for the kernel's answers (G11).
	limit = 2 * time.Second
	// maxStuck bounds the threads that sick disks can keep.
	maxStuck = 4
)

// Source is where one driver's facts about disks come from.
type Source struct {
	Table    *mounts.Table
	Book     *journal.Book
	StateDir string

	stuck atomic.Int32
}

// At returns nil unless the path shows the whole of a block device.
func (s *Source) At(volume, path string, state mounts.PathState) *policy.Disk {
	top := state.Top
	if !state.Evidence || state.Content != mounts.DeviceNode && (top == nil || !wholeFilesystem(top) && !top.MayBeDeviceNode()) {
		return nil
	}
	if top != nil {
		path = top.Point
	}
	return bounded(s, func() *policy.Disk {
		d := &policy.Disk{}
		if top != nil && wholeFilesystem(top) {
			d.Device = strings.Clone(top.Device)
			d.FilesystemBytes, d.FilesystemId = filesystem(path, top.FsType)
		} else {
			d.Device = nodeDevice(path)
		}
		if d.Device == "" {
			return nil
		}
		d.SizeBytes, d.NodePath = sys.size(d.Device), s.nodePath(d.Device, state)
		s.findOthers(d, volume, path)
		return d
	})
}

// Ready reports whether the path is a block device with a size.
func (s *Source) Ready(device string) bool {
	return bounded(s, func() bool { return sys.size(nodeDevice(device)) > 0 })
}

// nodePath names the node's own directory that is on the device, or on a partition or a mapping of it.
func (s *Source) nodePath(device string, state mounts.PathState) string {
	for _, own := range []struct{ name, device string }{
		{"kubelet directory", state.ParentDevice}, {"/", holder("/")}, {s.StateDir, holder(s.StateDir)},
	} {
		if own.device != "" && sys.restsOn(own.device, device) {
			return own.name
		}
	}
	return ""
}

// findOthers trusts only what is mounted now, since device numbers are used again.
func (s *Source) findOthers(d *policy.Disk, volume, path string) {
	points, maybeNodes := s.Table.OfDevice(d.Device)
	for _, point := range maybeNodes {
		// A node takes a stat, which is not for the mounts of others.
		if len(s.recordsFor(point)) > 0 && nodeDevice(point) == d.Device {
			points = append(points, point)
		}
	}
	points = append(points, s.madeNodes(d.Device, maybeNodes)...)
	for _, point := range points {
		own := point == path
		for _, r := range s.recordsFor(point) {
			switch succeeded := !r.Success.IsZero(); {
			case r.Volume == volume:
				own, d.Accepted = true, d.Accepted || succeeded
			case succeeded && point != path:
				d.OtherVolumeId, d.OtherMount = r.Volume, strings.Clone(point)
			}
		}
		if !own && d.OtherMount == "" {
			d.OtherMount = strings.Clone(point)
		}
	}
}

// madeNodes returns the raw block targets that show the device and are no mounts, as mknod makes them.
func (s *Source) madeNodes(device string, mounted []string) (targets []string) {
	raw := func(r *journal.Record) bool {
		return r.Subject == method.Publish && r.AccessType == policy.AccessType_BLOCK && !r.Success.IsZero()
	}
	for _, r := range s.Book.Where(raw) {
		if !slices.Contains(mounted, r.Location) && nodeDevice(r.Location) == device {
			targets = append(targets, r.Location)
		}
	}
	return targets
}

// recordsFor looks at the parent too, since some drivers mount in a folder of the staging path.
func (s *Source) recordsFor(point string) []journal.Record {
	return slices.Concat(s.recordsAt(point), s.recordsAt(filepath.Dir(point)))
}

func (s *Source) recordsAt(path string) []journal.Record {
	return slices.DeleteFunc(s.Book.OthersAtPath(journal.Key{Location: path}), func(r journal.Record) bool {
		return r.Subject != method.Stage && r.Subject != method.Publish
	})
}

// wholeFilesystem is false for a folder, and for what has no block device: the kernel gives those major 0.
func wholeFilesystem(m *mounts.Mount) bool {
	return m.Filesystem().Root == "/" && !strings.HasPrefix(m.Device, "0:")
}

// bounded gives the zero value if the work takes too long.
func bounded[T any](s *Source, work func() T) (none T) {
	if s.stuck.Load() >= maxStuck {
		return none
	}
	result := make(chan T, 1)
	if wait.Within(limit, func() error {
		result <- work()
		return nil
	}) == nil {
		return <-result
	}
	s.stuck.Add(1)
	go func() {
		<-result
		s.stuck.Add(-1)
	}()
	return none
}
