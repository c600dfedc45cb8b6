package statedir

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// pulledDir has the modules that came from registries, each under the digest in its reference.
const pulledDir = "pulled"

// ReadPulled returns a pulled module's file.
func (d Dir) ReadPulled(sum string) ([]byte, error) {
	return bounded(d, func() ([]byte, error) { return os.ReadFile(d.Path(pulledDir, sum)) })
}

// HasPulled reports whether the file is there.
func (d Dir) HasPulled(sum string) bool {
	_, err := os.Stat(d.Path(pulledDir, sum))
	return err == nil
}

// SavePulled writes the file.
func (d Dir) SavePulled(sum string, file []byte) error {
	if err := os.MkdirAll(d.Path(pulledDir), 0o700); err != nil {
		return err
	}
	return d.write(filepath.Join(pulledDir, sum), file)
}

// SweepPulled removes the files of all other modules.
func (d Dir) SweepPulled(keep []string) {
	d.sweep(pulledDir, func(e fs.DirEntry) bool { return !slices.Contains(keep, e.Name()) })
}
