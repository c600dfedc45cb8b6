package mounts

import "time"

// OfDevice returns the points of the mounts that show the whole filesystem of a device, and
// of those that may show any device's node. It returns none if the table cannot be read.
func (t *Table) OfDevice(device string) (filesystems, maybeNodes []string) {
	_ = t.search(time.Now().Add(lookTimeout), func(_ *reading, x *index) {
		filesystems, maybeNodes = points(x.byFolder.at(folder(device, "/"))), points(x.nodes)
	})
	return filesystems, maybeNodes
}

func points(lines []*line) []string {
	all := make([]string, len(lines))
	for i, l := range lines {
		all[i] = l.point
	}
	return all
}
