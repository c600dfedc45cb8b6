package statedir

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	lastGoodFile = "last-good.json"
	policiesFile = "policies.json"
	// modulesDir has the last good config's modules, each under its SHA-256.
	modulesDir = "modules"
	// pulledDir has the modules that came from registries, each under the digest in its reference.
	pulledDir = "pulled"
)

// LastGood is the last config file that loaded whole.
type LastGood struct {
	// File is where it was read, and what its relative paths start from.
	File string `json:"file"`
	Text []byte `json:"text"`
	// Profiles maps the path of each profile that it lists to that file's content.
	Profiles map[string][]byte `json:"profiles,omitempty"`
	// Wasm maps the path of each Wasm module in use to the SHA-256 of its file.
	Wasm map[string]string `json:"wasm,omitempty"`
	// Outdated is set once another file has been in force that could not be saved, since it lacked a module.
	Outdated bool `json:"outdated,omitempty"`
}

// LastGood returns the saved config, or fs.ErrNotExist.
func (d Dir) LastGood() (LastGood, error) { return Load[LastGood](d, lastGoodFile) }

// SavedWasm returns the path of the copy of a Wasm module of the last good config.
func (d Dir) SavedWasm(digest string) string { return d.Path(modulesDir, digest) }

// SaveLastGood saves the config with copies of its Wasm modules. The copies
// are written first and the old ones removed last, so that a crash at any
// point leaves one whole config.
func (d Dir) SaveLastGood(g LastGood) error {
	var names []string
	for path, digest := range g.Wasm {
		if err := d.copyWasm(path, digest); err != nil {
			return err
		}
		names = append(names, digest)
	}
	if err := Save(d, lastGoodFile, g); err != nil {
		return err
	}
	d.keepModules(modulesDir, names)
	return nil
}

// OutdateLastGood notes that a file with this text is in force, and will not be saved.
func (d Dir) OutdateLastGood(text []byte) error {
	g, err := d.LastGood()
	if err != nil || g.Outdated || bytes.Equal(g.Text, text) {
		return nil //nolint:nilerr // one that cannot be read is not used
	}
	g.Outdated = true
	return Save(d, lastGoodFile, g)
}

// HasLastGood reports whether the saved config's file is there.
func (d Dir) HasLastGood() bool { return d.has(lastGoodFile) }

func (d Dir) copyWasm(path, digest string) error {
	if _, err := readDigest(d.SavedWasm(digest), digest); err == nil {
		return nil
	}
	data, err := readDigest(path, digest)
	if err != nil {
		return err
	}
	return d.saveModule(modulesDir, digest, data)
}

func readDigest(path, digest string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if sum := sha256.Sum256(data); hex.EncodeToString(sum[:]) != digest {
		return nil, fmt.Errorf("%s has changed since it was loaded", path)
	}
	return data, nil
}

// ReadPulled returns a pulled module's file.
func (d Dir) ReadPulled(sum string) ([]byte, error) { return d.read(pulledDir, sum) }

// HasPulled reports whether the file is there.
func (d Dir) HasPulled(sum string) bool { return d.has(pulledDir, sum) }

// SavePulled writes the file.
func (d Dir) SavePulled(sum string, file []byte) error { return d.saveModule(pulledDir, sum, file) }

// SweepPulled removes the files of all other modules.
func (d Dir) SweepPulled(keep []string) { d.keepModules(pulledDir, keep) }

func (d Dir) saveModule(subdir, name string, file []byte) error {
	if err := os.MkdirAll(d.Path(subdir), 0o700); err != nil {
		return err
	}
	return d.write(filepath.Join(subdir, name), file)
}

func (d Dir) keepModules(subdir string, names []string) {
	d.sweep(subdir, func(e fs.DirEntry) bool { return !slices.Contains(names, e.Name()) })
}

// PolicyNames returns the names of the policies that the last broker ran with,
// so that bypass can tell a mistyped one while no broker runs.
func (d Dir) PolicyNames() ([]string, error) { return Load[[]string](d, policiesFile) }

// SavePolicyNames records the names.
func (d Dir) SavePolicyNames(names []string) error { return Save(d, policiesFile, names) }
