// Package prober is the child process that touches mounts for the broker.
//
// It runs from init, and imports little, so that it begins before the rest of the program is
// initialised. That would take most of its time and memory, and kubelet's republish waits for it.
package prober

import (
	"encoding/json"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/csiward/csiward/internal/sandbox"
)

// Arg is the only argument with which the broker runs its own binary as a prober.
const Arg = "__probe-mount"

// Kind is what a mount is asked.
type Kind int

const (
	// Stat is a stat of its root that no cache answers. Kubelet and the driver ask as much.
	Stat Kind = iota
	// Statfs asks for its usage. Some daemons walk a whole cache for that, and an SMB server does nothing else meanwhile.
	Statfs
	// Superblock adds the filesystem's ID to Statfs. It is only for a filesystem on a local device.
	Superblock
)

// Request asks a prober to touch one mount.
type Request struct {
	Serial  uint64
	MountID int
	// Point is not a string, because JSON would change one that is not UTF-8.
	Point []byte
	Kind  Kind
	// Ext4 has the mount asked whether it has shut down, which no stat of an ext4 shows.
	Ext4 bool `json:",omitzero"`
}

// Response comes twice for a request: with Thread just before the mount is
// touched, and with the rest once it is free again.
type Response struct {
	Serial uint64
	Thread int `json:",omitzero"`
	// Gone is set if the path no longer leads to the mount. With most errors that is not known.
	Gone bool `json:",omitzero"`
	// Refused is set if a denial came from the server or daemon. The kernel's own, by SELinux or for
	// another user's FUSE mount, also denies what is cached.
	Refused bool `json:",omitzero"`
	// Unlinked is set for a directory with no links.
	Unlinked bool          `json:",omitzero"`
	Errno    syscall.Errno `json:",omitzero"`
	Took     time.Duration `json:",omitzero"`
	Found    Found         `json:",omitzero"`
}

// Found is what a mount has said of itself.
type Found struct {
	// Node is set by Stat if the mount is the node of a block device.
	Node  Node  `json:",omitzero"`
	Usage Usage `json:",omitzero"`
	// FilesystemID comes from the UUID of an ext4 or XFS filesystem.
	FilesystemID string `json:",omitzero"`
	ShutDown     bool   `json:",omitzero"`
}

// Node is the node of a block device.
type Node struct {
	// Device is its major:minor.
	Device string
	// Removed is set for a node that only a bind keeps. Its number may be another disk's by now.
	Removed bool
}

// Usage is what statfs says of a filesystem.
type Usage struct {
	Bytes, FreeBytes, AvailableBytes uint64
	Inodes, FreeInodes               uint64
}

// init returns at once unless this process is a prober. That touches the mounts which standard
// input names, reports on standard output, and exits when the broker has gone.
func init() {
	if len(os.Args) != 2 || os.Args[1] != Arg {
		return
	}
	_ = sandbox.OnlyRead() // a kernel may have no Landlock
	// No touch may get the main thread, which stays until all others have gone and so would tell nothing.
	runtime.LockOSThread()
	for requests := json.NewDecoder(os.Stdin); ; {
		var r Request
		if requests.Decode(&r) != nil {
			os.Exit(0)
		}
		go r.serve()
	}
}

// serve keeps to one thread, so that a mount which hangs holds only that, and
// the broker can tell by the thread whether a kill has freed the mount.
func (r Request) serve() {
	runtime.LockOSThread()
	if r.Kind != Superblock { // which may leave its thread unfit for other work
		defer runtime.UnlockOSThread()
	}
	responses := json.NewEncoder(os.Stdout)
	if responses.Encode(Response{Serial: r.Serial, Thread: syscall.Gettid()}) == nil {
		_ = responses.Encode(r.touch()) // it fails only if the broker has gone
	}
}
