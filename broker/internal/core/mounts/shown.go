package mounts

import (
	"strings"
	"time"
)

// OfDevice returns the points of the mounts that show the whole filesystem of a device, and
// of those that may show any device's node. It returns none if the table cannot be read.
func (t *Table) OfDevice(device string) (filesystems, maybeNodes []string) {
	s, err := t.snapshot(time.Now().Add(lookTimeout))
	if err != nil {
		return nil, nil
	}
	for _, l := range s.sorted {
		switch {
		case l.root == "/" && l.device == device:
			filesystems = append(filesystems, l.point)
		case l.root != "/" && strings.Contains(l.rest, "tmpfs ") && l.mount().MayBeDeviceNode():
			maybeNodes = append(maybeNodes, l.point)
		}
	}
	return filesystems, maybeNodes
}

// MayBeDeviceNode is true for a bind out of /dev, which is a tmpfs in some containers.
func (m *Mount) MayBeDeviceNode() bool {
	return (m.FsType == "devtmpfs" || m.FsType == "tmpfs") && m.root != "/"
}
