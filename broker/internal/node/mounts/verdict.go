package mounts

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/plugins/policy"
)

// verdict says what a touch's result means for the mount.
func verdict(m *Mount, kind prober.Kind, r prober.Response) Answer {
	a := Answer{Health: policy.Health_HEALTHY, Errno: r.Errno, Found: r.Found}
	broken := mountutils.IsCorruptedMnt(r.Errno) && r.Errno != unix.EACCES || r.Errno == unix.ECONNABORTED
	switch {
	case m.smb() && r.Errno == unix.ESTALE:
		// SMB goes by names, so the files in a folder that was made anew still work.
		a.Failing = true
	case m.share() && !a.Dead() && (broken || r.Errno == unix.ETIMEDOUT):
		// A soft mount gives up where a hard one would wait. It works again when its server is back.
		return Answer{Health: policy.Health_HUNG, Errno: r.Errno}
	case broken:
		return Answer{Health: policy.Health_STALE, Errno: r.Errno}
	case kind != prober.Stat:
	case prober.Denied(r.Errno):
		a.Failing = r.Refused && mustServeUs(m)
	case r.Unlinked && m.Local():
		a.Errno, a.Failing = unix.ENOENT, true
	default:
		a.Failing = !slices.Contains([]unix.Errno{0, unix.ENOSYS, unix.ENOMEM, unix.EINTR}, r.Errno)
	}
	return a
}

// mustServeUs reports whether the server or daemon takes this process for the container runtime, which cannot start
// a container without a stat of the root. That stat needs no permission, so a squashed root or mode 0700 passes.
// With Kerberos each user has a ticket of their own, and the pod's may be good while root's is not.
func mustServeUs(m *Mount) bool {
	return os.Geteuid() == 0 && !slices.ContainsFunc(m.SuperOptions, func(o string) bool { return strings.HasPrefix(o, "sec=krb5") })
}
