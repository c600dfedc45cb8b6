package wasm

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// partsMagic begins a file that lists a module's parts: one SHA-256 a line, which is also the name of
// the part's file. So the list's own digest pins the whole module, and parts of two versions never mix.
const partsMagic = "csiward module in parts\n"

var partName = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Part is a piece of a module's file.
type Part struct {
	Name string
	Data []byte
}

// Split is plugins.SplitWasm.
func Split(file []byte, size int) (list []byte, parts []Part) {
	list = []byte(partsMagic)
	for data := range slices.Chunk(file, size) {
		part := Part{fmt.Sprintf("%x", sha256.Sum256(data)), data}
		list, parts = fmt.Appendln(list, part.Name), append(parts, part)
	}
	return list, parts
}

// Parts is plugins.WasmParts.
func Parts(path string) []string {
	file, _ := readFile(path) // loading it gives the error
	names, _ := partNames(file)
	return names
}

func partNames(file []byte) (names []string, isList bool) {
	rest, isList := bytes.CutPrefix(file, []byte(partsMagic))
	if !isList {
		return nil, false
	}
	if names = strings.Fields(string(rest)); slices.ContainsFunc(names, func(name string) bool { return !partName.MatchString(name) }) {
		return nil, true
	}
	return names, true
}

func join(dir string, names []string) (file []byte, err error) {
	const fix = "apply all the ConfigMaps that were made with it"
	const most = 1024
	if len(names) == 0 || len(names) > most {
		return nil, errors.New("its list of parts is damaged; " + fix)
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("its part %s is not beside it yet; %s", name, fix)
		}
		data, err := readFile(path)
		if err != nil {
			return nil, fmt.Errorf("its part %s: %w", name, err)
		}
		if fmt.Sprintf("%x", sha256.Sum256(data)) != name {
			return nil, fmt.Errorf("its part %s is damaged; %s", name, fix)
		}
		if file = append(file, data...); len(file) > maxSize {
			return nil, errTooLarge
		}
	}
	return file, nil
}
