package bundle

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/deploy/internal/yamledit"
)

const (
	// imageDir holds the modules that an image supplies.
	imageDir = "/opt/csiward/"
	// registryScheme marks the modules that the broker pulls itself.
	registryScheme = "oci://"
	// maxConfigMap is the API server's limit for the values of a ConfigMap.
	maxConfigMap = 1 << 20
	// maxApplied is its limit for annotations, in one of which client-side
	// kubectl apply keeps a copy. The rest of that copy is under a KiB.
	maxApplied = 255 << 10

	gzipMagic = "\x1f\x8b"
)

var (
	notInKey     = regexp.MustCompile(`[^\w.-]+`)
	moduleSuffix = regexp.MustCompile(`(?i)(\.wasm)?(\.gz)?$`)
	notInWord    = regexp.MustCompile(`[\s_-]`)
)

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
	entries := policyEntries(file.Root)
	b.Modules = map[string][]byte{}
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
		size, err := b.packModule(p, entries[i])
		if err != nil {
			return fmt.Errorf("%s: policy %s: %w", b.file, p.Name, err)
		}
		if size > largestSize {
			largest, largestSize = p.Wasm, size
		}
	}
	text, err := file.Bytes()
	if err != nil {
		return fmt.Errorf("%s: %w", b.file, err)
	}
	b.Config = string(text)
	return b.checkSize(largest)
}

// recordCovers tells the broker which calls to hold while the module is not loaded.
func (b *Bundle) recordCovers(p broker.PolicyOutline, entry *yamledit.Node) {
	covers, given := p.Covers, field(entry, "covers")
	if p.Missing != "" && len(covers) == 0 && b.node && !p.Off {
		// The broker's own guess is creates and deletes, which a node's pod with a provisioner gets too.
		covers = []string{"NodeStageVolume", "NodePublishVolume", "Create*", "Delete*"}
	}
	switch {
	case len(covers) == 0:
	case given == nil:
		entry.Set("covers", yamledit.From(covers))
	case p.Missing == "":
		given.Become(yamledit.From(covers)) // it may be that of an earlier version
	}
}

func (b *Bundle) packModule(p broker.PolicyOutline, entry *yamledit.Node) (size int, err error) {
	zipped, err := gzipped(p.Wasm)
	if err != nil {
		return 0, err
	}
	sum := sha256.Sum256(zipped)
	digest := hex.EncodeToString(sum[:])
	stem := moduleSuffix.ReplaceAllString(filepath.Base(p.Wasm), "")
	key := stem + ".wasm.gz"
	if other, taken := b.Modules[key]; taken && !bytes.Equal(other, zipped) || notInKey.MatchString(key) || key[0] == '.' || len(key) > 253 {
		// A policy's default name comes from its file's.
		key = digest[:16] + ".wasm.gz"
		if name := field(entry, "name"); name != nil {
			name.SetText(p.Name)
		} else {
			entry.Set("name", yamledit.String(p.Name))
		}
	}
	b.Modules[key] = zipped
	moduleField(entry).SetText(key)
	// The pin has been checked against the file as it was given.
	if pin := field(entry, "sha256"); pin != nil {
		pin.SetText(digest)
	}
	return len(zipped), nil
}

func gzipped(file string) ([]byte, error) {
	if info, err := os.Stat(file); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > 64*maxConfigMap {
		return nil, fmt.Errorf("%s is not a regular file of at most 64 MiB", file)
	}
	data, err := os.ReadFile(file)
	if err != nil || bytes.HasPrefix(data, []byte(gzipMagic)) {
		return data, err
	}
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestCompression) // the level is valid
	_, err = w.Write(data)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func (b *Bundle) checkSize(largest string) error {
	size, applied := len(b.Config), len(b.Config)+strings.Count(b.Config, "\n")
	for _, module := range b.Modules {
		size, applied = size+len(module), applied+base64.StdEncoding.EncodedLen(len(module))
	}
	if size > maxConfigMap {
		return fmt.Errorf("%s and its gzipped modules have %d bytes, and a ConfigMap holds 1 MiB. Store the largest module in a registry "+
			"with csiward policy push, or %s", b.file, size, imageAdvice("wasm", largest))
	}
	if applied > maxApplied {
		b.Warnings = append(b.Warnings, fmt.Sprintf("%s makes a ConfigMap of %d KiB, and client-side kubectl apply stops at 256 KiB; use kubectl apply --server-side", b.file, applied>>10))
	}
	return nil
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
