package deploy

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	"gopkg.in/yaml.v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/plugins"
)

// PackModules returns the ConfigMaps that the chart's modulesConfigMap takes, for Wasm
// modules that load, and for each module the entry by which a config names it there.
func PackModules(ctx context.Context, name string, files []string) (manifests []byte, entries []string, err error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 || len(bundle.PartMap(name, 0)) > validation.DNS1123SubdomainMaxLength {
		return nil, nil, fmt.Errorf("%q is not a ConfigMap's name; give that first, in lower-case letters, digits, dots and dashes", name)
	}
	modules, covers := bundle.Files{}, map[string][]string{}
	for _, file := range files {
		key, valid := bundle.KeyOf(file)
		if _, taken := modules[key]; taken || !valid {
			return nil, nil, fmt.Errorf("%q cannot be a key of the ConfigMap; give each file its own name, of letters, digits, dots, _ and -", key)
		}
		if covers[key], err = broker.PolicyCovers(ctx, file); err == nil {
			modules[key], err = plugins.ReadWasmGzipped(file)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	partMaps, err := bundle.Spread(modules, bundle.MaxConfigMap)
	if err != nil {
		return nil, nil, err
	}
	// The parts come first, so that they are there when a broker sees their list.
	for i, parts := range partMaps {
		manifests = appendConfigMap(manifests, bundle.PartMap(name, i), parts)
	}
	for _, key := range slices.Sorted(maps.Keys(modules)) {
		entries = append(entries, broker.PolicyEntry(key, covers[key])+fmt.Sprintf("  sha256: %x\n", sha256.Sum256(modules[key])))
	}
	return appendConfigMap(manifests, name, modules), entries, nil
}

func appendConfigMap(manifests []byte, name string, files bundle.Files) []byte {
	encoded := map[string]string{}
	for key, data := range files {
		encoded[key] = base64.StdEncoding.EncodeToString(data)
	}
	text, _ := yaml.Marshal(object{APIVersion: "v1", Kind: "ConfigMap", Metadata: metadata{Name: name}, BinaryData: encoded}) // plain fields always encode
	return fmt.Appendf(manifests, "---\n%s", text)
}
