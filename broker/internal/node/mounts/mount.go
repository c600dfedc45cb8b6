package mounts

import "strings"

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

// mayBeDeviceNode is true for a bind out of /dev, which is a tmpfs in some containers.
func mayBeDeviceNode(fsType, root string) bool {
	return (fsType == "devtmpfs" || fsType == "tmpfs") && root != "/"
}

// FUSE reports whether a daemon serves the mount. No signal ends a request that the daemon has read.
func (m *Mount) FUSE() bool { return strings.HasPrefix(m.FsType, "fuse") }

func (m *Mount) nfs() bool { return m.FsType == "nfs" || m.FsType == "nfs4" }
func (m *Mount) smb() bool { return m.FsType == "cifs" || m.FsType == "smb3" }

// share reports whether the kernel asks a file server, to which a stat is one small request.
func (m *Mount) share() bool { return m.nfs() || m.smb() || m.FsType == "ceph" }

// Local reports whether the kernel itself serves the mount from a block device. Others have major 0.
func (m *Mount) Local() bool { return !strings.HasPrefix(m.Device, "0:") && !m.FUSE() }

// InMemory reports whether the mount is the whole of a filesystem that no disk or server backs.
func (m *Mount) InMemory() bool {
	return (m.FsType == "tmpfs" || m.FsType == "ramfs") && strings.Trim(m.root, "/") == ""
}
