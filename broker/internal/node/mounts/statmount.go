package mounts

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// What statmount(2) can be asked for.
const (
	askSuperblock = 0x1
	askMount      = 0x2
	askRoot       = 0x8
	askPoint      = 0x10
	askType       = 0x20
	askOptions    = 0x80
	askSubtype    = 0x100
	askSource     = 0x200

	askLine = askSuperblock | askMount | askRoot | askPoint | askType
)

const (
	// everyMount stands for the process's root in a listing.
	everyMount = ^uint64(0)
	// maxAnswer bounds one mount's answer, whose options can run to pages.
	maxAnswer = 4 << 20
)

// mountRequest is the kernel's struct mnt_id_req.
type mountRequest struct {
	size, _   uint32
	id, param uint64
}

// mountAnswer is the start of the kernel's struct statmount. The texts are offsets into what follows its 512 bytes.
type mountAnswer struct {
	size, options           uint32
	mask                    uint64
	major, minor            uint32
	_                       uint64
	superFlags, fsType      uint32
	id, parent              uint64
	reusedID, _             uint32
	attributes, propagation uint64
	_                       [3]uint64
	root, point             uint32
	_                       uint64
	subtype, source         uint32
	_                       [48]uint64
}

// answers has buffers of uint64, so that a mountAnswer is aligned in them.
var answers = sync.Pool{New: func() any { return new(make([]uint64, 512)) }}

func askKernel(call uintptr, id, param uint64, answer []uint64, size int) (int, error) {
	request := mountRequest{size: uint32(unsafe.Sizeof(mountRequest{})), id: id, param: param}
	for {
		n, _, errno := unix.Syscall6(call, uintptr(unsafe.Pointer(&request)), uintptr(unsafe.Pointer(&answer[0])), uintptr(size), 0, 0, 0) //nolint:gosec // size is within answer
		if errno == 0 {
			return int(n), nil //nolint:gosec // at most size
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// listMounts returns the IDs of all mounts in rising order, with each that stayed meanwhile. It reuses room.
func listMounts(room []uint64) ([]uint64, error) {
	for ids, last := room[:0], uint64(0); ; last = ids[len(ids)-1] {
		ids = slices.Grow(ids, 64)
		free := ids[len(ids):min(cap(ids), len(ids)+1<<16)]
		n, err := askKernel(unix.SYS_LISTMOUNT, everyMount, last, free, len(free))
		if err != nil {
			return nil, fmt.Errorf("listmount: %w", err)
		}
		if ids = ids[:len(ids)+n]; n < len(free) {
			return ids, nil
		}
	}
}

// statMount passes the kernel's answer to use, which must not keep it. Like mountinfo, it asks no server or daemon.
func statMount(id, ask uint64, use func(*mountAnswer)) error {
	buffer := answers.Get().(*[]uint64) //nolint:errcheck,forcetypeassert // the pool holds nothing else
	defer answers.Put(buffer)
	for {
		switch _, err := askKernel(unix.SYS_STATMOUNT, id, ask, *buffer, 8*len(*buffer)); {
		case err == nil:
			use((*mountAnswer)(unsafe.Pointer(&(*buffer)[0]))) //nolint:gosec // the buffer is larger
			return nil
		case !errors.Is(err, unix.EOVERFLOW) || 8*len(*buffer) >= maxAnswer:
			return fmt.Errorf("statmount: %w", err)
		}
		*buffer = make([]uint64, 4*len(*buffer))
	}
}

// text returns "" for what the kernel left out.
func (a *mountAnswer) text(asked uint64, offset uint32) string {
	if a.mask&asked == 0 {
		return ""
	}
	whole := unsafe.Slice((*byte)(unsafe.Pointer(a)), a.size) //nolint:gosec // the kernel wrote so much
	text, _, _ := bytes.Cut(whole[unsafe.Sizeof(*a)+uintptr(offset):], []byte{0})
	return string(text)
}

func (a *mountAnswer) line() *line {
	return &line{
		id: a.id, parent: a.parent, device: fmt.Sprintf("%d:%d", a.major, a.minor), root: a.text(askRoot, a.root),
		point: a.text(askPoint, a.point), fsType: a.text(askType, a.fsType), follows: a.propagation&(unix.MS_SHARED|unix.MS_SLAVE) != 0,
	}
}

func statLine(id uint64) (l *line, err error) {
	err = statMount(id, askLine, func(a *mountAnswer) { l = a.line() })
	return l, err
}

// statWhole words the mount as mountinfo does. Linux before 6.13 leaves parts out, the source among them.
func statWhole(id uint64) (l *line, m *Mount, err error) {
	err = statMount(id, askLine|askOptions|askSubtype|askSource, func(a *mountAnswer) {
		l = a.line()
		m = &Mount{
			ID: int(id), reusedID: int(a.reusedID), Point: l.point, FsType: l.fsType, Device: l.device, root: l.root, //nolint:gosec // the low bits differ enough
			source: a.text(askSource, a.source), Options: names(mountFlags, a.attributes), SuperOptions: a.superOptions(),
		}
		if subtype := a.text(askSubtype, a.subtype); subtype != "" {
			m.FsType += "." + subtype
		}
	})
	return l, m, err
}

// flag is an option that is set if the bits under its mask have its value.
type flag struct {
	name        string
	mask, value uint64
}

func bit(name string, value uint64) flag { return flag{name, value, value} }

var (
	mountFlags = []flag{
		{"rw", unix.MOUNT_ATTR_RDONLY, 0}, bit("ro", unix.MOUNT_ATTR_RDONLY),
		bit("nosuid", unix.MOUNT_ATTR_NOSUID), bit("nodev", unix.MOUNT_ATTR_NODEV), bit("noexec", unix.MOUNT_ATTR_NOEXEC),
		{"noatime", unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_NOATIME}, bit("nodiratime", unix.MOUNT_ATTR_NODIRATIME),
		{"relatime", unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_RELATIME},
		bit("nosymfollow", unix.MOUNT_ATTR_NOSYMFOLLOW), bit("idmapped", unix.MOUNT_ATTR_IDMAP),
	}
	superFlags = []flag{
		{"rw", unix.MS_RDONLY, 0}, bit("ro", unix.MS_RDONLY),
		bit("sync", unix.MS_SYNCHRONOUS), bit("dirsync", unix.MS_DIRSYNC), bit("lazytime", unix.MS_LAZYTIME),
	}
)

func names(flags []flag, bits uint64) (set []string) {
	for _, f := range flags {
		if bits&f.mask == f.value {
			set = append(set, f.name)
		}
	}
	return set
}

func (a *mountAnswer) superOptions() []string {
	set := names(superFlags, uint64(a.superFlags))
	if own := a.text(askOptions, a.options); own != "" {
		set = append(set, strings.Split(own, ",")...)
	}
	return set
}
