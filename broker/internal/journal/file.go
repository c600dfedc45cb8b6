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
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// The file is a bbolt database. Bucket "meta" holds "version". In bucket
// "records" a value is a big-endian CRC-32 and then a Change as JSON, under the
// SHA-256 of its driver and key.
const (
	formatVersion = "1"
	metaBucket    = "meta"
	versionKey    = "version"
	recordsBucket = "records"
)

var errNewer = errors.New("written in another format")

// file opens its database with the first commit that finds it writable.
type file struct {
	path string
	db   *bolt.DB
	// unread is set while a file that could not be read is still in place.
	// Adding to it would mix today's records with ones that may be outdated.
	unread bool
}

func openFile(path string, log *slog.Logger) (*file, []Change, error) {
	f := &file{path: path}
	stored, err := read(path)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, nil, fmt.Errorf("another process has locked the journal %s; give each broker its own stateDir", path)
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		stored, f.unread = nil, true
		aside := path + ".damaged"
		if errors.Is(err, errNewer) {
			aside = path + ".newer"
		}
		log.Error("cannot use the journal; starting an empty one, so no existing mount will be undone",
			"path", path, "movedTo", aside, "error", err)
		f.unread = os.Rename(path, aside) != nil
	}
	// Copying the records to a new file sheds free pages, and with them any
	// damage that reading did not touch. On a full disk the old file serves.
	if err := f.replace(stored); err != nil {
		log.Warn("cannot rewrite the journal", "path", path, "error", err)
	}
	return f, stored, nil
}

func read(path string) (stored []Change, err error) {
	if err := checkMetaPages(path); err != nil {
		return nil, err
	}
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
		return records.ForEach(func(key, value []byte) error {
			c, err := decode(key, value)
			stored = append(stored, c)
			return err
		})
	})
	return stored, err
}

// survive turns the panics and memory faults with which bbolt meets a damaged
// file into an error. Defer the function that it returns.
func survive(err *error) func() {
	before := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(before)
		if r := recover(); r != nil {
			*err = fmt.Errorf("the file is damaged: %v", r)
		}
	}
}

func (f *file) replace(stored []Change) error {
	fresh := &file{path: f.path + ".new"}
	_ = os.Remove(fresh.path)   // left by a crash, if anything
	defer os.Remove(fresh.path) //nolint:errcheck // gone already, unless this failed
	if err := errors.Join(fresh.write(stored), fresh.Close()); err != nil {
		return err
	}
	if err := os.Rename(fresh.path, f.path); err != nil {
		return err
	}
	f.unread = false
	dir, err := os.Open(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f *file) Commit(changes []Change) error {
	if _, err := os.Stat(f.path); f.db == nil && (f.unread || err != nil) {
		return f.replace(changes)
	}
	return f.write(changes)
}

func (f *file) write(changes []Change) (err error) {
	defer survive(&err)()
	if f.db == nil {
		if f.db, err = bolt.Open(f.path, 0o600, &bolt.Options{Timeout: time.Second}); err != nil {
			return err
		}
	}
	return f.db.Update(func(tx *bolt.Tx) error {
		records, err := prepare(tx)
		for _, c := range changes {
			switch {
			case err != nil:
			case c.Deleted:
				err = records.Delete(storedKey(c))
			default:
				err = records.Put(storedKey(c), encode(c))
			}
		}
		return err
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

func (f *file) Close() error {
	if f.db == nil {
		return nil
	}
	return f.db.Close()
}

// storedKey is a hash because bbolt limits a key's length and CSI does not.
func storedKey(c Change) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d\x00%s%s",
		c.Driver, c.Record.Subject, len(c.Record.Volume), c.Record.Volume, c.Record.Place))
	return sum[:]
}

func encode(c Change) []byte {
	text, _ := json.Marshal(c) // plain fields always encode
	return append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(text)), text...)
}

// decode checks each record, since bbolt keeps no checksum of its data pages.
func decode(key, value []byte) (Change, error) {
	var c Change
	if len(value) < crc32.Size || binary.BigEndian.Uint32(value) != crc32.ChecksumIEEE(value[crc32.Size:]) ||
		json.Unmarshal(value[crc32.Size:], &c) != nil || !bytes.Equal(key, storedKey(c)) {
		return c, errors.New("a record fails its checksum")
	}
	return c, nil
}
