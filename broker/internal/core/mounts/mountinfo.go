package mounts

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	mountInfo = "/proc/self/mountinfo"
	// maxReadings bounds the readings that an old kernel needs for one parse.
	maxReadings = 20
)

// skipsLines is set for Linux before 5.8. There an unmount between two reads of
// the file can drop the line of another mount, which would then pass for absent.
var skipsLines = sync.OnceValue(func() bool {
	var name unix.Utsname
	return unix.Uname(&name) != nil || before58(unix.ByteSliceToString(name.Release[:]))
})

func before58(release string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	return err != nil || major < 5 || major == 5 && minor < 8
}

// readMountInfo returns a table that has each mount which stayed while it was read.
func readMountInfo(sizeHint int) (string, error) {
	for range maxReadings {
		text, steady, err := readOnce(sizeHint)
		if err != nil {
			return "", fmt.Errorf("%s cannot be read: %w", mountInfo, err)
		}
		if steady || !skipsLines() {
			return text, nil
		}
	}
	return "", fmt.Errorf("%s changed during each of %d readings", mountInfo, maxReadings)
}

func readOnce(sizeHint int) (text string, steady bool, err error) {
	fd, err := unix.Open(mountInfo, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false, err
	}
	defer unix.Close(fd) //nolint:errcheck // read-only
	var table strings.Builder
	table.Grow(sizeHint + sizeHint/8)
	for page := make([]byte, 32<<10); ; {
		switch n, err := unix.Read(fd, page); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return "", false, err
		case n == 0:
			return table.String(), !changed(fd), nil
		default:
			table.Write(page[:n])
		}
	}
}

// line is one line of the table, as proc_pid_mountinfo(5) describes it. Only what
// a search needs is taken apart, since a table has thousands and few are asked for.
type line struct {
	id, parent          int
	device, root, point string
	// rest is "OPTIONS [TAG...] - TYPE SOURCE SUPER-OPTIONS".
	rest string
}

// parseLine splits at single spaces, as the kernel joins. mount-utils splits at
// runs of any space, so it refuses a mount with an empty source, and with it the table.
func parseLine(text string) (l line, ok bool) {
	var fields [5]string
	for i := range fields {
		fields[i], text, _ = strings.Cut(text, " ")
	}
	id, idErr := strconv.Atoi(fields[0])
	parent, parentErr := strconv.Atoi(fields[1])
	l = line{
		id: id, parent: parent, device: fields[2], root: unescape(fields[3]),
		point: unescape(strings.TrimSuffix(fields[4], "//deleted")), rest: text,
	}
	return l, idErr == nil && parentErr == nil && strings.HasPrefix(l.point, "/")
}

var escapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func unescape(path string) string {
	if !strings.Contains(path, `\`) {
		return path
	}
	return escapes.Replace(path)
}

// follows reports whether mounts made below it in other namespaces show up here.
func (l *line) follows() bool {
	tags, _, _ := strings.Cut(l.rest, " - ")
	return strings.Contains(tags, " shared:") || strings.Contains(tags, " master:")
}

// mount takes the whole line apart. It copies the text, so that whoever keeps a
// Mount does not keep the table.
func (l *line) mount() *Mount {
	ofMount, ofSuperblock, _ := strings.Cut(strings.Clone(l.rest), " - ")
	options, _, _ := strings.Cut(ofMount, " ")
	fsType, ofSuperblock, _ := strings.Cut(ofSuperblock, " ")
	source, superOptions, _ := strings.Cut(ofSuperblock, " ")
	return &Mount{
		ID: l.id, Point: strings.Clone(l.point), FsType: fsType, Device: strings.Clone(l.device), root: strings.Clone(l.root), source: source,
		Options: strings.Split(options, ","), SuperOptions: strings.Split(superOptions, ","),
	}
}
