package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	// piece is how many records are read or copied at a time. bbolt maps its file,
	// and all that has been touched counts as the broker's memory until it is closed.
	piece = 2000
	// many records take long enough to copy that the disk would pass for sick, and leave much garbage when decoded.
	many = 10_000
	// maxReadFailures is how often an I/O error is taken to be passing, before the file counts as damaged.
	maxReadFailures = 60
)

var (
	errNewer   = errors.New("written in another format")
	errDamaged = errors.New("the file is damaged")
)

// read returns the stored records, and an error only if a later try may get them.
// It writes nothing, so it works on a frozen, full or read-only disk.
func (f *file) read() (stored []*Change, err error) {
	f.lost.Store(f.findLost())
	found, err := os.Stat(f.path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	if err := errors.Join(err, f.locked()); err != nil {
		return nil, err
	}
	f.cleaned = map[string][]byte{}
	err = scan(f.path, func(pairs []pair) error {
		for _, p := range pairs {
			c, err := decode(p.key, p.value)
			if err != nil {
				return err
			}
			if c.Record.dropCredentials() {
				f.cleaned[string(p.key)] = encode(*c)
			}
			stored = append(stored, c)
		}
		f.piecesRead.Add(1)
		return nil
	})
	_, fromSystem := errors.AsType[syscall.Errno](err)
	switch f.readFailures++; {
	case err == nil:
		f.identity, f.copyDue = found, len(stored) < many || len(f.cleaned) > 0
		return stored, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("another process has locked %s; give each broker its own stateDir", f.path)
	case fromSystem && !errors.Is(err, fs.ErrPermission) && !found.IsDir() && f.readFailures < maxReadFailures:
		return nil, err
	case errors.Is(err, errNewer):
		f.aside = f.path + newerSuffix
	default:
		f.aside = f.path + damagedSuffix
	}
	f.lost.Store(&lostFile{path: f.aside})
	f.log.Error("cannot use the journal; starting an empty one, so no existing mount will be undone", "path", f.path, "movedTo", f.aside, "error", err)
	return nil, nil
}

// pair is a record as the file has it. A nil value deletes the key.
type pair struct{ key, value []byte }

// scan passes every record to use, in pieces that are valid until it returns.
func scan(path string, use func([]pair) error) error {
	if err := errors.Join(checkMetaPages(path), warm(path)); err != nil {
		return err
	}
	for from := []byte{}; from != nil; {
		var err error
		if from, err = scanPiece(path, from, use); err != nil {
			return err
		}
	}
	return nil
}

func scanPiece(path string, from []byte, use func([]pair) error) (next []byte, err error) {
	defer survive(&err)()
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return nil, err
	}
	defer db.Close() //nolint:errcheck // nothing was written
	err = db.View(func(tx *bolt.Tx) error {
		meta, records := tx.Bucket([]byte(metaBucket)), tx.Bucket([]byte(recordsBucket))
		if meta != nil && string(meta.Get([]byte(versionKey))) != formatVersion {
			return fmt.Errorf("%w: version %.8q, not %s", errNewer, meta.Get([]byte(versionKey)), formatVersion)
		}
		if meta == nil || records == nil {
			return errors.New("a bucket is missing")
		}
		pairs := make([]pair, 0, piece)
		cursor := records.Cursor()
		key, value := cursor.First()
		if len(from) > 0 {
			key, value = cursor.Seek(from)
		}
		for ; key != nil && len(pairs) < piece; key, value = cursor.Next() {
			pairs = append(pairs, pair{key, value})
		}
		if next = bytes.Clone(key); !ascending(from, pairs, next) {
			return errors.New("the records are out of order")
		}
		return use(pairs)
	})
	return next, err
}

// ascending finds a page that stands in the wrong place, or in two. Its records
// pass their checksums, and may be older than those that it has displaced.
func ascending(from []byte, pairs []pair, next []byte) bool {
	last := from
	for i, p := range pairs {
		if order := bytes.Compare(last, p.key); order > 0 || order == 0 && i > 0 {
			return false
		}
		last = p.key
	}
	return next == nil || bytes.Compare(last, next) < 0
}

// warm brings the file into the page cache with system calls. Go runs on while one
// of those hangs, but a page fault in bbolt's map would stop every goroutine.
func warm(path string) error {
	f, err := os.Open(path) //nolint:gosec // the configured journal
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, f)
	return errors.Join(err, f.Close())
}

// survive turns the panics and memory faults with which bbolt meets a damaged
// file into an error. Defer the function that it returns.
func survive(err *error) func() {
	before := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(before)
		if r := recover(); r != nil {
			*err = fmt.Errorf("%w: %v", errDamaged, r)
		}
	}
}

// Offsets in a bbolt meta page.
const (
	metaStart     = 16
	metaPageSize  = 24
	metaPageCount = 56
	metaChecksum  = 72
	metaEnd       = 80
)

// checkMetaPages insists that both of bbolt's meta pages are whole, and that
// the file has all the pages they count.
//
// With one damaged, bbolt would quietly open the commit before the last. That
// can bring back an intent whose success a caller has heard, and the live mount
// would then pass for a leftover.
func checkMetaPages(path string) error {
	f, err := os.Open(path) //nolint:gosec // the configured journal
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // nothing was written
	info, err := f.Stat()
	if err != nil {
		return err
	}
	var page [metaEnd]byte
	var pageSize int64
	for i := range int64(2) {
		if _, err := f.ReadAt(page[:], i*pageSize); err != nil {
			return fmt.Errorf("reading meta page %d: %w", i, err)
		}
		sum := fnv.New64a()
		sum.Write(page[metaStart:metaChecksum])
		if sum.Sum64() != binary.NativeEndian.Uint64(page[metaChecksum:]) {
			return fmt.Errorf("meta page %d fails its checksum", i)
		}
		pageSize = int64(binary.NativeEndian.Uint32(page[metaPageSize:]))
		if pages := binary.NativeEndian.Uint64(page[metaPageCount:]); float64(pages)*float64(pageSize) > float64(info.Size()) {
			return errors.New("the file is cut short")
		}
	}
	return nil
}

// A file that cannot be used is moved to its path with one of these added.
const (
	damagedSuffix = ".damaged"
	newerSuffix   = ".newer"
)

// lostFile is at its path, or will be once it has been moved.
type lostFile struct {
	path  string
	moved bool
}

func (f *file) findLost() *lostFile {
	for _, suffix := range []string{damagedSuffix, newerSuffix} {
		if _, err := os.Lstat(f.path + suffix); err == nil {
			return &lostFile{f.path + suffix, true}
		}
	}
	return nil
}

// CheckLost notices that the operator has deleted a file that was moved aside. It can hang with the disk.
func (j *Journal) CheckLost() {
	if lost := j.file.lost.Load(); lost != nil && lost.moved {
		j.file.lost.CompareAndSwap(lost, j.file.findLost())
	}
}

// Incomplete says why the book may lack records that were stored, unless the operator has accepted that.
func (b *Book) Incomplete() error {
	if !b.Loaded() {
		return fmt.Errorf("%w; csiward status says why", errUnread)
	}
	if lost := b.journal.file.lost.Load(); lost != nil {
		return fmt.Errorf("an earlier journal could not be used; restore it from a backup, or go on without it by deleting %s", lost.path)
	}
	return nil
}
