package plugins

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/internal/wasm"
)

const maxSize = 64 << 20

var errTooLarge = errors.New("the module is over the limit of 64 MiB; drop its large dependencies, or run it as a program under `exec`")

// ReadWasm returns the plain Wasm in a file that [OpenWasm] takes.
func ReadWasm(path string) ([]byte, error) {
	module, err := readWasm(path, Options{})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return module, nil
}

// ReadWasmGzipped is [ReadWasm], gzipped.
func ReadWasmGzipped(path string) ([]byte, error) {
	module, err := ReadWasm(path)
	if err != nil {
		return nil, err
	}
	return zip(module), nil
}

// readWasm checks the pin against the file as it lies on disk, so that sha256sum gives it.
func readWasm(path string, o Options) (data []byte, err error) {
	if data = []byte(o.Wasm); o.Wasm == "" {
		if data, err = readFile(path); err != nil {
			return nil, err
		}
	}
	sum := sha256.Sum256(data)
	if err := contain.CheckPin(o.SHA256, sum[:]); err != nil {
		return nil, err
	}
	if names, isList := partNames(data); isList && o.Wasm == "" {
		if data, err = join(filepath.Dir(path), names); err != nil {
			return nil, err
		}
	}
	if bytes.HasPrefix(data, []byte(contain.GzipMagic)) {
		if data, err = unzip(data); err != nil {
			return nil, err
		}
	}
	switch {
	case bytes.HasPrefix(data, []byte(contain.WasmMagic)):
		return data, nil
	case bytes.HasPrefix(data, []byte("\x7fELF")), bytes.HasPrefix(data, []byte("#!")):
		return nil, errors.New("not a Wasm module but a program; name it under `exec`, or " + wasm.HowToMake)
	case bytes.HasPrefix(data, []byte("AGFzbQ")), bytes.HasPrefix(data, []byte("H4sI")):
		return nil, errors.New("not a Wasm module but base64 text; decode it, or put it in a ConfigMap's binaryData rather than data")
	default:
		return nil, errors.New("not a Wasm module, plain or gzipped; " + wasm.HowToMake)
	}
}

func readFile(path string) ([]byte, error) {
	// Stat comes first because opening a FIFO would block.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w; check the path, or %s", errors.Unwrap(err), wasm.HowToMake)
	case !info.Mode().IsRegular():
		return nil, errors.New("not a Wasm module, nor a regular file; " + wasm.HowToMake)
	case info.Size() > maxSize:
		return nil, errTooLarge
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; let the broker's user read it", errors.Unwrap(err))
	}
	return data, nil
}

func unzip(zipped []byte) ([]byte, error) {
	var data []byte
	r, err := gzip.NewReader(bytes.NewReader(zipped))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, maxSize+1))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the gzip file is damaged (%w); copy it again, or %s", err, wasm.HowToMake)
	case len(data) > maxSize:
		return nil, fmt.Errorf("once unzipped, %w", errTooLarge)
	}
	return data, nil
}

// partsMagic begins a file that lists a module's parts: one SHA-256 a line, which is also the name of
// the part's file. So the list's own digest pins the whole module, and parts of two versions never mix.
const partsMagic = "csiward module in parts\n"

var partName = regexp.MustCompile(`^[0-9a-f]{64}$`)

// WasmPart is a piece of a module's file. Its name is its SHA-256.
type WasmPart struct {
	Name string
	Data []byte
}

// SplitWasm cuts a module's file into parts of at most size bytes. Their list
// stands for the file wherever the parts lie beside it.
func SplitWasm(file []byte, size int) (list []byte, parts []WasmPart) {
	list = []byte(partsMagic)
	for data := range slices.Chunk(file, size) {
		part := WasmPart{fmt.Sprintf("%x", sha256.Sum256(data)), data}
		list, parts = fmt.Appendln(list, part.Name), append(parts, part)
	}
	return list, parts
}

// WasmParts names the parts that the file at path lists, if it is such a list.
func WasmParts(path string) []string {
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
