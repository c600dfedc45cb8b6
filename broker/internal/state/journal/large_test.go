package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// largeFile returns the path and the bytes of a journal that is not copied at its start.
func largeFile(t *testing.T) (path string, content []byte) {
	t.Helper()
	f, changes := &file{path: filepath.Join(t.TempDir(), "journal"), locked: unshared}, make([]Change, many)
	for i := range changes {
		changes[i] = Change{Driver: "d", Record: Record{Key: key(i)}}
	}
	must(t, errors.Join(f.Commit(changes), f.Close()))
	content, err := os.ReadFile(f.path)
	must(t, err)
	return f.path, content
}

// pagesOfKind returns the pages whose header has their own number and these of bbolt's flags.
func pagesOfKind(content []byte, flags uint16) (pages [][]byte) {
	size := os.Getpagesize()
	for id := range uint64(len(content) / size) {
		page := content[int(id)*size:][:size]
		if binary.NativeEndian.Uint64(page) == id && binary.NativeEndian.Uint16(page[8:]) == flags {
			pages = append(pages, page)
		}
	}
	return pages
}

func TestALargeJournalStartsWithoutACopy(t *testing.T) {
	path, _ := largeFile(t)
	before, err := os.Stat(path)
	must(t, err)
	must(t, open(t, path).Close())
	if after, err := os.Stat(path); err != nil || !os.SameFile(before, after) {
		t.Errorf("the file was replaced: %v", err)
	}
}

func TestG10ALargeJournalShedsADamagedListOfFreePages(t *testing.T) {
	const freelist = 0x10
	path, content := largeFile(t)
	for _, page := range pagesOfKind(content, freelist) {
		clear(page)
	}
	must(t, os.WriteFile(path, content, 0o600))
	j := open(t, path)
	if j.Failures() == 0 {
		t.Error("the first commit did not meet the damage")
	}
	j.Book("d").Apply(key(many), Assumed{})
	must(t, j.Close())
	if stored := len(readFile(t, path)); stored != many+1 {
		t.Errorf("%d records", stored)
	}
}

// A wrong list of free pages has bbolt write one page's records over another's.
func TestG10RecordsInTheWrongPageAreDamage(t *testing.T) {
	const leaf, idSize = 0x02, 8
	path, content := largeFile(t)
	leaves := pagesOfKind(content, leaf)
	copy(leaves[len(leaves)/2][idSize:], leaves[len(leaves)/2+1][idSize:])
	must(t, os.WriteFile(path, content, 0o600))
	j := open(t, path)
	records := j.Len()
	must(t, j.Close())
	if aside, err := os.ReadFile(path + ".damaged"); records != 0 || !bytes.Equal(aside, content) {
		t.Errorf("%d records were trusted; reading the file that was put aside: %v", records, err)
	}
}
