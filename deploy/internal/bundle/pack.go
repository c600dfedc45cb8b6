package bundle

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/deploy/internal/yamledit"
	"github.com/csiward/csiward/plugins"
)

const (
	// ConfigKey is the config's own key in its ConfigMap.
	ConfigKey = "config.yaml"
	// imageDir holds the modules that an image supplies.
	imageDir = "/opt/csiward/"
	// registryScheme marks the modules that the broker pulls itself.
	registryScheme = "oci://"
	// maxApplied is the API server's limit for annotations, in one of which client-side
	// kubectl apply keeps a copy. The rest of that copy is under a KiB.
	maxApplied = 255 << 10
	// maxReleased is about what Helm's Secret holds, since that has it gzipped and in base64.
	maxReleased = 750 << 10
)

var notInWord = regexp.MustCompile(`[\s_-]`)

func imageAdvice(key, module string) string {
	there := imageDir + filepath.Base(module)
	return fmt.Sprintf("supply it by image: build one FROM the csiward image with COPY %s %s, write %s: %s in the config, and give that image to --image",
		filepath.Base(module), there, key, there)
}

func isAbsent(file string) bool {
	_, err := os.Stat(file)
	return errors.Is(err, fs.ErrNotExist)
}

// pack gzips the Wasm modules, and has the config name them where they will be, with what they cover.
func (b *Bundle) pack(policies []broker.PolicyOutline) error {
	file, err := yamledit.Parse([]byte(b.outline.Text))
	if err != nil {
		return fmt.Errorf("%s: %w", b.file, err)
	}
	profilesSize, err := b.packProfiles(file.Root)
	if err != nil {
		return err
	}
	entries := policyEntries(file.Root)
	b.Modules = Files{}
	pins := map[*yamledit.Node]string{}
	largest, largestSize := "", 0
	for i, p := range policies {
		module := p.Wasm + p.Exec
		if module == "" {
			continue
		}
		if len(entries) != len(policies) || moduleField(entries[i]) == nil {
			return fmt.Errorf("%s: cannot find the entry of policy %s; write the policies as a plain list", b.file, p.Name)
		}
		b.recordCovers(p, entries[i])
		if strings.HasPrefix(module, registryScheme) {
			continue
		}
		if strings.HasPrefix(module, imageDir) {
			moduleField(entries[i]).SetText(module) // it may have been relative to the file
			continue
		}
		key, err := b.packModule(p, entries[i])
		if err != nil {
			return fmt.Errorf("%s: policy %s: %w", b.file, p.Name, err)
		}
		if pin := field(entries[i], "sha256"); pin != nil {
			pins[pin] = key
		}
		if size := len(b.Modules[key]); size > largestSize {
			largest, largestSize = p.Wasm, size
		}
	}
	text, err := file.Bytes()
	if err != nil {
		return fmt.Errorf("%s: %w", b.file, err)
	}
	b.warnOfSize(len(text) + bytes.Count(text, []byte("\n")) + profilesSize)
	const forPins = 1 << 10 // a new one may need quotes
	if b.Parts, err = Spread(b.Modules, MaxConfigMap-len(text)-profilesSize-forPins); err != nil {
		return fmt.Errorf("%s: %w, or %s", b.file, err, imageAdvice("wasm", largest))
	}
	// Each pin has been checked against the file as it was given.
	for pin, key := range pins {
		pin.SetText(fmt.Sprintf("%x", sha256.Sum256(b.Modules[key])))
	}
	if text, err = file.Bytes(); err != nil {
		return fmt.Errorf("%s: %w", b.file, err)
	}
	if b.Texts[ConfigKey] = string(text); len(text)+profilesSize+sizeOf(b.Modules) > MaxConfigMap {
		return fmt.Errorf("%s and its profiles are over the 1 MiB that a ConfigMap holds; shorten them", b.file)
	}
	return nil
}

// packProfiles has the config name its own profiles beside it. A profile is named after its file.
func (b *Bundle) packProfiles(documents *yamledit.Node) (size int, err error) {
	b.Texts = map[string]string{}
	var keys []string
	for _, p := range b.outline.Profiles {
		key := p.Name + ".yaml"
		if key == ConfigKey {
			key = p.Name + ".yml"
		}
		if !keyForm.MatchString(key) {
			return 0, fmt.Errorf("%s: profile %s cannot be a key of a ConfigMap; name its file with ASCII letters, digits, dots, _ and -", b.file, p.Name)
		}
		b.Texts[key], keys, size = p.Text, append(keys, key), size+len(p.Text)
	}
	for _, root := range documents.Children {
		if list := field(root, "profiles"); list != nil && len(keys) > 0 {
			list.Become(yamledit.From(keys))
		}
	}
	return size, nil
}

// recordCovers tells the broker which calls must wait while the module is not loaded.
func (b *Bundle) recordCovers(p broker.PolicyOutline, entry *yamledit.Node) {
	covers := p.Covers
	if p.Missing != "" && len(covers) == 0 && b.node && !p.Off {
		// The broker's own guess is creates, deletes and expansions, which a node's pod with a provisioner gets too.
		covers = []string{"NodeStageVolume", "NodePublishVolume", "Create*", "Delete*", "ControllerExpandVolume"}
	}
	// What is given may be that of an earlier version, but only the module can tell.
	if len(covers) > 0 && (p.Missing == "" || field(entry, "covers") == nil) {
		setField(entry, "covers", yamledit.From(covers))
	}
}

func (b *Bundle) packModule(p broker.PolicyOutline, entry *yamledit.Node) (key string, err error) {
	zipped, err := plugins.ReadWasmGzipped(p.Wasm)
	if err != nil {
		return "", err
	}
	key, valid := KeyOf(p.Wasm)
	if other, taken := b.Modules[key]; taken && !bytes.Equal(other, zipped) || !valid {
		// A policy's default name comes from its file's.
		key = fmt.Sprintf("%.8x.wasm.gz", sha256.Sum256(zipped))
		setField(entry, "name", yamledit.String(p.Name))
	}
	b.Modules[key] = zipped
	moduleField(entry).SetText(key)
	return key, nil
}

func (b *Bundle) warnOfSize(text int) {
	size := sizeOf(b.Modules)
	if text+base64.StdEncoding.EncodedLen(size) <= maxApplied {
		return
	}
	warning := fmt.Sprintf("%s and its gzipped modules have %d KiB, too much for client-side kubectl apply; use kubectl apply --server-side", b.file, (text+size)>>10)
	if size > maxReleased {
		warning += ". Helm cannot store that in a release, so under Helm take the modules from a registry or the image"
	}
	b.Warnings = append(b.Warnings, warning)
}

// policyEntries reads as the broker does: keys in any spelling, and a single
// value for a list of one.
func policyEntries(documents *yamledit.Node) []*yamledit.Node {
	for _, root := range documents.Children {
		if drivers := asList(field(root, "drivers")); len(drivers) > 0 {
			root = drivers[0]
		}
		if policies := asList(field(root, "policies")); len(policies) > 0 {
			return policies
		}
	}
	return nil
}

func field(n *yamledit.Node, key string) *yamledit.Node {
	for _, child := range n.Children {
		if strings.EqualFold(notInWord.ReplaceAllString(child.Key, ""), key) {
			return child
		}
	}
	return nil
}

// setField keeps the key's spelling.
func setField(n *yamledit.Node, key string, value *yamledit.Node) {
	if present := field(n, key); present != nil {
		key = present.Key
	}
	n.Set(key, value)
}

func moduleField(entry *yamledit.Node) *yamledit.Node {
	if wasm := field(entry, "wasm"); wasm.Text() != "" {
		return wasm
	}
	return field(entry, "exec")
}

func asList(n *yamledit.Node) []*yamledit.Node {
	if n.Is(yamledit.Mapping) {
		return []*yamledit.Node{n}
	}
	return n.Items()
}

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

// Spread does nothing to modules that fit in room bytes. Otherwise it replaces each
// with the list of its parts, and returns the ConfigMaps with those.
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
