package mounts

import (
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// ProbeArg is the only argument with which the broker runs its own binary as a
// prober. The program must then call [ServeProbe].
const ProbeArg = "__probe-mount"

// request asks a prober to touch one mount.
type request struct {
	Serial  uint64
	MountID int
	// Point is not a string, because JSON would change one that is not UTF-8.
	Point []byte
}

// response comes twice for a request: with Thread just before the mount is
// touched, and with the rest once it is free again.
type response struct {
	Serial uint64
	Thread int `json:",omitzero"`
	// Gone is set if the path no longer leads to the mount.
	Gone  bool          `json:",omitzero"`
	Errno syscall.Errno `json:",omitzero"`
	Usage Usage         `json:",omitzero"`
}

// ServeProbe touches the mounts that standard input names, and reports on
// standard output. It returns the exit code when the broker has gone.
func ServeProbe() int {
	for requests := json.NewDecoder(os.Stdin); ; {
		var r request
		if requests.Decode(&r) != nil {
			return 0
		}
		go r.serve()
	}
}

// serve keeps to one thread, so that a mount which hangs holds only that, and
// the broker can tell by the thread whether a kill has freed the mount.
func (r request) serve() {
	runtime.LockOSThread()
	if threadID() == os.Getpid() {
		// The main thread stays until all others have gone, so it would tell nothing.
		go r.serve()
		select {}
	}
	defer runtime.UnlockOSThread()
	responses := json.NewEncoder(os.Stdout)
	if responses.Encode(response{Serial: r.Serial, Thread: threadID()}) == nil {
		_ = responses.Encode(r.touch()) // it fails only if the broker has gone
	}
}

// touch opens nothing: a descriptor would stay open, and its mount busy, for as
// long as any thread of a killed prober hangs.
func (r request) touch() response {
	path := string(r.Point)
	// stat can be answered from a cache; statfs goes to the server or daemon.
	usage, err := statfs(path)
	if errors.Is(err, unix.ECONNABORTED) {
		// A FUSE daemon died over this very request. The next one gets the lasting error.
		usage, err = statfs(path)
	}
	if !stale(err) {
		if statErr := unix.Stat(path, &unix.Stat_t{}); err == nil || stale(statErr) {
			err = statErr
		}
	}
	found := response{Serial: r.Serial, Usage: usage, Gone: errors.Is(err, unix.ENOENT)}
	if id, known := mountID(path); known {
		found.Gone = id != r.MountID
	}
	errors.As(err, &found.Errno)
	return found
}
