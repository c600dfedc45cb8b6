package mounts

// Mount is one mount of the table. Its options may hold credentials. Looks share it, so never change one.
type Mount struct {
	// ID tells it from every other mount of this boot where the table is listed. Elsewhere a
	// later mount can get the same. Each mount namespace, and so each container, has IDs of its own.
	ID                    int
	Point, FsType, Device string
	Options, SuperOptions []string

	root, source string
	// reusedID is the ID that mountinfo shows.
	reusedID int
}

// Filesystem is what a mount shows: one directory of one device. A stage and its
// bind mounts have the same. Folders of one share differ, as each can go stale alone.
type Filesystem struct {
	Device, Root string
	// source alone names the folder on NFS, whose root always reads "/". It may hold credentials.
	source string
}

// Filesystem returns what the mount shows.
func (m *Mount) Filesystem() Filesystem { return Filesystem{m.Device, m.root, m.source} }

// MayBeDeviceNode is true for a bind out of /dev, which is a tmpfs in some containers.
func (m *Mount) MayBeDeviceNode() bool { return mayBeDeviceNode(m.FsType, m.root) }

func mayBeDeviceNode(fsType, root string) bool {
	return (fsType == "devtmpfs" || fsType == "tmpfs") && root != "/"
}
