// Package registry stores Wasm modules in OCI registries, and fetches them by digest.
package registry

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Scheme begins every reference to a module in a registry.
const Scheme = "oci://"

// The media types of the CNCF's layout for Wasm artifacts.
const (
	configType types.MediaType = "application/vnd.wasm.config.v0+json"
	layerType  types.MediaType = "application/wasm"
)

// maxModule is the Wasm host's limit.
const maxModule = 64 << 20

// IsReference reports whether a module's name points into a registry.
func IsReference(module string) bool {
	return len(module) >= len(Scheme) && strings.EqualFold(module[:len(Scheme)], Scheme)
}

// Reference names one artifact for good. It is comparable.
type Reference struct{ digest name.Digest }

// Parse reads oci://REPOSITORY@sha256:DIGEST.
func Parse(text string) (Reference, error) {
	const form = "write oci://HOST/REPOSITORY@sha256:DIGEST, as csiward policy push prints it"
	if !IsReference(text) {
		return Reference{}, errors.New("is no reference; " + form)
	}
	repository, sum, found := strings.Cut(text[len(Scheme):], "@")
	if !found {
		return Reference{}, errors.New("has no digest, and a tag could mean other code on each node; " + form)
	}
	digest, err := name.NewDigest(repository+"@"+strings.ToLower(sum), name.StrictValidation)
	if err != nil || !strings.HasPrefix(digest.DigestStr(), "sha256:") {
		return Reference{}, errors.New("is no reference with a registry's host and a whole SHA-256; " + form)
	}
	return Reference{digest}, nil
}

func (r Reference) String() string { return Scheme + r.digest.Name() }

// Repository is the path in the registry.
func (r Reference) Repository() string { return r.digest.RepositoryStr() }

// Sum is the SHA-256 of the artifact's manifest, in hex.
func (r Reference) Sum() string { return strings.TrimPrefix(r.digest.DigestStr(), "sha256:") }

// Artifact is a module with the manifest that ties it to a reference.
type Artifact struct{ Manifest, Wasm []byte }

// Digest is the SHA-256 of the module, in hex.
func (a Artifact) Digest() string { return sum(a.Wasm) }

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

var errOtherBytes = errors.New("its bytes are not those of the digest")

// verify follows the digests from the reference to the module.
func (a Artifact) verify(ref Reference) error {
	layer, err := moduleLayer(ref, a.Manifest)
	if err == nil && layer.Digest.Hex != a.Digest() {
		return errOtherBytes
	}
	return err
}

func moduleLayer(ref Reference, manifest []byte) (v1.Descriptor, error) {
	if sum(manifest) != ref.Sum() {
		return v1.Descriptor{}, errOtherBytes
	}
	m, err := v1.ParseManifest(bytes.NewReader(manifest))
	switch {
	case err != nil || len(m.Layers) != 1 || m.Layers[0].MediaType != layerType:
		return v1.Descriptor{}, fmt.Errorf("it is not one layer of %s; store the module with csiward policy push", layerType)
	case m.Layers[0].Size > maxModule || m.Layers[0].Size <= 0:
		return v1.Descriptor{}, fmt.Errorf("it is empty, or over the %d MiB that a module may have", maxModule>>20)
	default:
		return m.Layers[0], nil
	}
}

// pack returns the artifact as one file: the manifest, a zero byte, which JSON never has, and the module.
func (a Artifact) pack() []byte { return bytes.Join([][]byte{a.Manifest, a.Wasm}, []byte{0}) }

func unpack(ref Reference, file []byte) (a Artifact, err error) {
	a.Manifest, a.Wasm, _ = bytes.Cut(file, []byte{0})
	return a, a.verify(ref)
}
