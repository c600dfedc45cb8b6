package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const binDir = "usr/local/bin"

func newIndex(version string, binaries []string) (v1.ImageIndex, error) {
	images := map[string]v1.Image{}
	for _, path := range binaries {
		binary, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		arch, err := architecture(binary)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if images[arch] != nil {
			return nil, fmt.Errorf("%s is a second binary for %s; give one for each architecture", path, arch)
		}
		if images[arch], err = newImage(version, arch, binary); err != nil {
			return nil, err
		}
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, arch := range slices.Sorted(maps.Keys(images)) {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: images[arch], Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	return index, nil
}

// architecture returns a binary's architecture, and refuses one that could not start in an empty image.
func architecture(binary []byte) (string, error) {
	file, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil {
		return "", fmt.Errorf("not a Linux binary (%w); build it with GOOS=linux", err)
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "", errors.New("dynamically linked, and the image has no libraries; build it with CGO_ENABLED=0")
	}
	arch, known := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[file.Machine]
	if !known {
		return "", fmt.Errorf("built for %s; use amd64 or arm64", file.Machine)
	}
	return arch, nil
}

func newImage(version, arch string, binary []byte) (v1.Image, error) {
	layer, err := newLayer(binary)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	// No user is named: the broker must run as the driver's, which the pod's spec gives.
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"csiward"},
			Env:        []string{"PATH=/" + binDir},
			Labels: map[string]string{
				"org.opencontainers.image.title":    "csiward",
				"org.opencontainers.image.version":  version,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func newLayer(binary []byte) (v1.Layer, error) {
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	err := errors.Join(addDir(w, "usr"), addDir(w, "usr/local"), addDir(w, binDir), addFile(w, binDir+"/csiward", 0o755, binary),
		addDir(w, "etc"), addDir(w, "etc/ssl"), addDir(w, "etc/ssl/certs"), addFile(w, rootsFile, 0o644, rootCertificates()), w.Close())
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching, tarball.WithCompressionLevel(6))
}

// rootsFile is where Go looks for the authorities that vouch for a registry.
const rootsFile = "etc/ssl/certs/ca-certificates.crt"

// rootCertificates returns Mozilla's roots, without those that it trusts only in part.
func rootCertificates() (all []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return all
}
