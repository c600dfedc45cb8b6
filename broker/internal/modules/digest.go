package modules

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/config/filewatch"
)

const (
	// maxModule is far above any real module; the runtimes have their own limits.
	maxModule  = 1 << 30
	maxDigests = 256
)

// digests caches the hashes of files, so that a reload hashes only those that changed.
type digests struct {
	mu    sync.Mutex
	known map[filewatch.Stamp]string
}

// of returns the SHA-256 of a file. It is empty for one that cannot be read,
// and then the runtime's error says why.
func (d *digests) of(path string) string {
	stamp := filewatch.StampOf(path)
	d.mu.Lock()
	digest := d.known[stamp]
	d.mu.Unlock()
	if digest != "" {
		return digest
	}
	// File times are coarse: a young file can change again under the same stamp.
	settled := stamp.Age() > time.Second
	if digest = hashFile(path); settled && stamp == filewatch.StampOf(path) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.known == nil || len(d.known) == maxDigests {
			d.known = map[filewatch.Stamp]string{}
		}
		d.known[stamp] = digest
	}
	return digest
}

func hashFile(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxModule {
		return ""
	}
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close() //nolint:errcheck // read only
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return ""
	}
	return hex.EncodeToString(sum.Sum(nil))
}
