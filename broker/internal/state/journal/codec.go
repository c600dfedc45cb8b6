package journal

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"unique"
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

// storedKey is a hash because bbolt limits a key's length and CSI does not.
func storedKey(c *Change) []byte {
	sum := sha256.Sum256(fmt.Appendf(make([]byte, 0, 512), "%s\x00%s\x00%d\x00%s%s",
		c.Driver, c.Record.Subject, len(c.Record.Volume), c.Record.Volume, c.Record.Location))
	return sum[:]
}

func encode(c Change) []byte {
	// The lease alone says that the intent is first. A release without leases would trust it for too long.
	c.Record.Intent.First = c.Record.Intent.First && c.Lease == 0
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
