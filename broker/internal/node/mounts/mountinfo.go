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
	// maxReadings bounds the tries at a table that keeps changing.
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
			return "", fmt.Errorf("%s: %w", mountInfo, err)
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

// changesIn takes apart only the rows that differ from the known ones.
func changesIn(text string, known *index) (c change) {
	kept := make(map[uint64]bool, len(known.byID))
	for row := range strings.Lines(text) {
		first, _, _ := strings.Cut(row, " ")
		id, _ := strconv.ParseUint(first, 10, 64) // parseRow judges it
		if l := known.byID[id]; l != nil && l.row == row {
			kept[id] = true
		} else if l, ok := parseRow(row); ok {
			c.added = append(c.added, l)
		} else {
			c.skipped++
		}
	}
	if len(kept) < len(known.byPoint.lines) {
		for _, l := range known.byPoint.lines {
			// An ID that was reused while the table was read is there twice.
			if !kept[l.id] || known.byID[l.id] != l {
				c.removed = append(c.removed, l)
			}
		}
	}
	return c
}

// fields are those of a row, as proc_pid_mountinfo(5) describes it.
type fields struct{ id, parent, device, root, point, options, tags, fsType, source, superOptions string }

// split cuts at single spaces, as the kernel joins. mount-utils splits at runs of
// any space, so it refuses a mount with an empty source, and with it the table.
func split(row string) (f fields) {
	row = strings.TrimSuffix(row, "\n")
	for _, field := range []*string{&f.id, &f.parent, &f.device, &f.root, &f.point, &f.options} {
		*field, row, _ = strings.Cut(row, " ")
	}
	f.tags, row, _ = strings.Cut(" "+row, " - ")
	f.fsType, row, _ = strings.Cut(row, " ")
	f.source, f.superOptions, _ = strings.Cut(row, " ")
	return f
}

// parseRow copies the row, so that whoever keeps a part of it does not keep the table.
func parseRow(row string) (l *line, ok bool) {
	row = strings.Clone(row)
	f := split(row)
	id, idErr := strconv.ParseUint(f.id, 10, 64)
	parent, parentErr := strconv.ParseUint(f.parent, 10, 64)
	l = &line{
		id: id, parent: parent, device: f.device, root: unescape(f.root), point: unescape(strings.TrimSuffix(f.point, "//deleted")),
		fsType: strings.Clone(f.fsType), follows: strings.Contains(f.tags, " shared:") || strings.Contains(f.tags, " master:"), row: row,
	}
	return l, idErr == nil && parentErr == nil && strings.HasPrefix(l.point, "/")
}

var escapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`, `\043`, "#")

func unescape(path string) string {
	if !strings.Contains(path, `\`) {
		return path
	}
	return escapes.Replace(path)
}

// mount takes the rest of the row apart.
func (l *line) mount() *Mount {
	f, id := split(l.row), int(l.id) //nolint:gosec // the kernel's int
	return &Mount{
		ID: id, reusedID: id, Point: l.point, FsType: l.fsType, Device: l.device, root: l.root, source: unescape(f.source),
		Options: strings.Split(f.options, ","), SuperOptions: strings.Split(f.superOptions, ","),
	}
}
