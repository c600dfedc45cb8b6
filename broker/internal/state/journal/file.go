package journal

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unique"

	bolt "go.etcd.io/bbolt"
)

const (
	// warmEvery is how long the file is trusted to stay in the page cache.
	warmEvery = 10 * time.Second
	// reopenAfter is a number of changes. Each touches pages of bbolt's map, which count as memory until it is closed.
	reopenAfter = 100
	// copyMap is address space alone. Each time that bbolt enlarges its map, it copies what it is writing.
	copyMap = 256 << 20
)

// file is the store on disk. It opens its database with the first commit that finds it writable.
type file struct {
	path   string
	locked func() error
	log    *slog.Logger

	db *bolt.DB
	// open is the file under db.
	open atomic.Pointer[os.File]
	// identity is the file that holds every earlier commit. With none, the next commit makes one.
	identity fs.FileInfo
	// changed is set once the commit that is under way may show to a later run.
	changed bool
	// aside is where a file that could not be used must still be moved.
	aside string
	// lost is such a file, of this run or an earlier one, until the operator has deleted it.
	lost atomic.Pointer[lostFile]
	// copyDue is set until the file that was read has been copied to a new one. A large file is not copied.
	copyDue bool
	// cleaned has, by key, the records that the copy gets in place of ones with credentials. Any file
	// with such records is copied, since a record that is merely written again stays in a free page.
	cleaned      map[string][]byte
	warmed       time.Time
	readFailures int
	// piecesRead shows that a reading makes progress.
	piecesRead atomic.Int64
	// written counts the changes since db was opened.
	written int
}

// Probe writes a byte of the first meta page's padding again, as it is.
func (f *file) Probe() error {
	if err := f.locked(); err != nil || f.identity == nil {
		return err
	}
	open, err := os.OpenFile(f.path, os.O_WRONLY|syscall.O_DSYNC, 0)
	if err != nil {
		return err
	}
	_, err = open.WriteAt([]byte{0}, metaEnd)
	return errors.Join(err, open.Close())
}

func (f *file) Commit(changes []Change) error {
	f.changed = false
	err := f.commit(changes)
	if err != nil && !f.changed {
		return fmt.Errorf("%w: %w", ErrNotStored, err)
	}
	return err
}

func (f *file) commit(changes []Change) error {
	if err := f.locked(); err != nil {
		return err
	}
	if f.identity == nil {
		return f.create(changes)
	}
	if err := f.checkIdentity(); err != nil {
		return err
	}
	if f.copyDue {
		// The copy sheds free pages, and with them any damage that reading did not touch.
		f.copyDue = false
		if err := f.replace(f.copyTo); err != nil {
			f.log.Warn("cannot rewrite the journal, so the old file serves", "path", f.path, "error", err)
		}
		f.cleaned = nil
	}
	err := f.write(pairsOf(sorted(changes)))
	if errors.Is(err, errDamaged) {
		// After a panic bbolt may still hold its locks, so it is let go and not closed.
		f.abandon()
		f.db, f.identity = nil, nil
	}
	return err
}

func (f *file) copyTo(put func([]pair) error) error {
	return scan(f.path, func(pairs []pair) error {
		for i, p := range pairs {
			if clean, found := f.cleaned[string(p.key)]; found {
				pairs[i].value = clean
			}
		}
		return put(pairs)
	})
}

// checkIdentity keeps commits from going to a file that no later run will find.
func (f *file) checkIdentity() error {
	now, err := os.Stat(f.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) || err == nil && os.SameFile(now, f.identity) {
		return err
	}
	_ = f.Close() // nothing in it is needed any more
	f.db, f.identity, f.copyDue = nil, nil, false
	return errLost
}

func (f *file) create(changes []Change) error {
	if f.aside != "" {
		if err := os.Rename(f.path, f.aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		f.lost.Store(&lostFile{path: f.aside, moved: true})
		f.aside = ""
	}
	return f.replace(func(put func([]pair) error) error {
		// Only one piece is encoded at a time, or a large journal would take the sidecar past its memory limit.
		for some := range slices.Chunk(sorted(changes), piece) {
			if err := put(pairsOf(some)); err != nil {
				return err
			}
		}
		return nil
	})
}

// replace puts a new file, with the records that fill gives it, in the place of any old one.
func (f *file) replace(fill func(put func([]pair) error) error) error {
	fresh := f.path + ".new"
	_ = os.Remove(fresh)   // left by a crash, if anything
	defer os.Remove(fresh) //nolint:errcheck // gone already, unless this failed
	// It is opened anew for each piece, so that the pages of the last one leave the broker's memory.
	withDB := func(use func(*bolt.DB) error) error {
		db, err := bolt.Open(fresh, 0o600, &bolt.Options{Timeout: time.Second, NoSync: true, NoGrowSync: true, InitialMmapSize: copyMap})
		if err != nil {
			return err
		}
		return errors.Join(use(db), db.Close())
	}
	put := func(pairs []pair) error {
		return withDB(func(db *bolt.DB) error { return update(db, pairs, 1, new(int)) })
	}
	if err := errors.Join(put(nil), fill(put), withDB((*bolt.DB).Sync)); err != nil {
		return err
	}
	made, err := os.Stat(fresh)
	if err == nil {
		err = os.Rename(fresh, f.path)
	}
	if err != nil {
		return err
	}
	f.identity, f.warmed, f.changed = made, time.Now(), true
	dir, err := os.Open(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f *file) write(pairs []pair) (err error) {
	defer survive(&err)()
	if time.Since(f.warmed) > warmEvery {
		if err := warm(f.path); err != nil {
			return err
		}
		f.warmed = time.Now()
	}
	if f.written += len(pairs); f.written > reopenAfter {
		_ = f.Close() // all that it wrote is on disk
		f.db, f.written = nil, 0
	}
	if f.db == nil {
		if f.db, err = bolt.Open(f.path, 0o600, &bolt.Options{Timeout: time.Second, OpenFile: f.openExisting}); err != nil {
			return err
		}
	}
	tried := 0
	f.changed = true
	if err = update(f.db, pairs, bolt.DefaultFillPercent, &tried); err != nil {
		// A later run of this boot reads the same page cache, so it would see what bbolt sees now.
		_ = f.db.View(func(tx *bolt.Tx) error {
			f.changed = tx.ID() == tried
			return nil
		})
	}
	return err
}

func (f *file) openExisting(path string, flag int, mode os.FileMode) (*os.File, error) {
	open, err := os.OpenFile(path, flag&^os.O_CREATE, mode) //nolint:gosec // the configured journal
	f.open.Store(open)
	return open, err
}

// abandon gives up bbolt's lock while a commit hangs. The process cannot end
// until the disk answers, and would keep the next broker from reading.
func (f *file) abandon() {
	if open := f.open.Load(); open != nil {
		_ = syscall.Flock(int(open.Fd()), syscall.LOCK_UN) //nolint:gosec // a descriptor fits an int
	}
}

func (f *file) Close() error {
	if f.db == nil {
		return nil
	}
	return f.db.Close()
}

type keyedChange struct {
	key []byte
	*Change
}

// sorted puts changes in bbolt's order. In any other, a large commit takes quadratic time.
func sorted(changes []Change) []keyedChange {
	keyed := make([]keyedChange, len(changes))
	for i := range changes {
		keyed[i] = keyedChange{storedKey(&changes[i]), &changes[i]}
	}
	slices.SortFunc(keyed, func(a, b keyedChange) int { return bytes.Compare(a.key, b.key) })
	return keyed
}

func pairsOf(changes []keyedChange) []pair {
	pairs := make([]pair, len(changes))
	for i, c := range changes {
		if pairs[i].key = c.key; !c.Deleted {
			pairs[i].value = encode(*c.Change)
		}
	}
	return pairs
}

// update is one transaction, which leaves its pages as full as fill says. It sets id to the transaction's.
func update(db *bolt.DB, pairs []pair, fill float64, id *int) error {
	return db.Update(func(tx *bolt.Tx) error {
		*id = tx.ID()
		records, err := prepare(tx)
		if err != nil {
			return err
		}
		records.FillPercent = fill
		for _, p := range pairs {
			if p.value == nil {
				err = records.Delete(p.key)
			} else {
				err = records.Put(p.key, p.value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func prepare(tx *bolt.Tx) (*bolt.Bucket, error) {
	if records := tx.Bucket([]byte(recordsBucket)); records != nil {
		return records, nil
	}
	meta, err := tx.CreateBucket([]byte(metaBucket))
	if err != nil {
		return nil, err
	}
	if err := meta.Put([]byte(versionKey), []byte(formatVersion)); err != nil {
		return nil, err
	}
	return tx.CreateBucket([]byte(recordsBucket))
}

// The file is a bbolt database. Bucket "meta" holds "version". In bucket
// "records" a value is a big-endian CRC-32 and then a Change as JSON, under the
// SHA-256 of its driver and key.
const (
	formatVersion = "1"
	metaBucket    = "meta"
	versionKey    = "version"
	recordsBucket = "records"
)

// storedKey is a hash because bbolt limits a key's length and CSI does not.
func storedKey(c *Change) []byte {
	sum := sha256.Sum256(fmt.Appendf(make([]byte, 0, 512), "%s\x00%s\x00%d\x00%s%s",
		c.Driver, c.Record.Subject, len(c.Record.Volume), c.Record.Volume, c.Record.Location))
	return sum[:]
}

func encode(c Change) []byte {
	text, _ := json.Marshal(c) // plain fields always encode
	return append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(text)), text...)
}

// decode checks each record, since bbolt keeps no checksum of its data pages.
func decode(key, value []byte) (*Change, error) {
	c := &Change{}
	if len(value) < crc32.Size || binary.BigEndian.Uint32(value) != crc32.ChecksumIEEE(value[crc32.Size:]) ||
		json.Unmarshal(value[crc32.Size:], c) != nil || !bytes.Equal(key, storedKey(c)) {
		return nil, errors.New("a record fails its checksum")
	}
	r := &c.Record
	c.Driver, r.Boot, r.Subject = shared(c.Driver), shared(r.Boot), shared(r.Subject)
	r.FsType, r.Success.Instance = shared(r.FsType), shared(r.Success.Instance)
	return c, nil
}

// shared lets the many records that have one text hold one copy of it.
func shared[T ~string](text T) T { return unique.Make(text).Value() }
