package bundle

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/csiward/csiward/plugins"
)

const (
	// MaxConfigMap is the API server's limit for the values of a ConfigMap.
	MaxConfigMap = 1 << 20
	// PartMaps is how many more ConfigMaps a pod mounts for modules in parts, as the chart does too.
	// It mounts them before they exist, so that a module can grow with no restart.
	PartMaps = 5
	// Parts are smaller than a ConfigMap, so that the ends of modules waste little room.
	partsPerMap = 16
	partSize    = MaxConfigMap / partsPerMap
)

var (
	keyForm      = regexp.MustCompile(`^[\w-][\w.-]{0,252}$`)
	moduleSuffix = regexp.MustCompile(`(?i)(\.wasm)?(\.gz)?$`)
)

// Files are the binary values of a ConfigMap, by their keys.
type Files = map[string][]byte

// PartMap names the ConfigMap of parts with this index, after the one that has their lists.
func PartMap(name string, i int) string { return name + "-part-" + strconv.Itoa(i+1) }

// KeyOf is the key of a module's file in a ConfigMap, if its name makes a valid one.
func KeyOf(file string) (key string, valid bool) {
	key = moduleSuffix.ReplaceAllString(filepath.Base(file), "") + ".wasm.gz"
	return key, keyForm.MatchString(key)
}

// Gzipped returns the module in a file, gzipped.
func Gzipped(file string) ([]byte, error) {
	wasm, err := plugins.ReadWasm(file)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestCompression) // the level is valid
	_, err = w.Write(wasm)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

// Spread does nothing to modules that fit in room bytes. Otherwise it replaces each
// with the list of its parts, and returns the ConfigMaps that hold those.
func Spread(modules Files, room int) (partMaps []Files, err error) {
	total := sizeOf(modules)
	if total <= room {
		return nil, nil
	}
	// A key may stand in only one of the ConfigMaps of a volume.
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(modules)) {
		var parts []plugins.WasmPart
		modules[key], parts = plugins.SplitWasm(modules[key], partSize)
		for _, part := range parts {
			if seen[part.Name] {
				continue
			}
			if len(seen)%partsPerMap == 0 {
				partMaps = append(partMaps, Files{})
			}
			seen[part.Name], partMaps[len(partMaps)-1][part.Name] = true, part.Data
		}
	}
	if len(partMaps) > PartMaps {
		return nil, fmt.Errorf("the gzipped modules have %d KiB, and the broker's ConfigMaps hold %d MiB. "+
			"Store the largest in a registry with csiward policy push", total>>10, PartMaps)
	}
	return partMaps, nil
}

func sizeOf(files Files) (size int) {
	for _, data := range files {
		size += len(data)
	}
	return size
}
