package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
)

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
