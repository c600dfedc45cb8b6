// Command image packs static csiward binaries, one for each architecture, into an OCI archive.
// It needs no daemon and no base image, and equal input gives equal bytes.
package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func main() {
	output := flag.String("o", "", "the archive `file` to write")
	reference := flag.String("name", "", "the image's `reference`, such as csiward:v1.0.0")
	version := flag.String("version", "", "the `version` in the image's labels")
	flag.Parse()
	if *output == "" || flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: image -o FILE -name REFERENCE -version VERSION BINARY...")
		os.Exit(2)
	}
	if err := pack(*output, *reference, *version, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

// pack leaves an existing output as it is unless it succeeds.
func pack(output, reference, version string, binaries []string) error {
	names, err := nameAnnotations(reference)
	if err != nil {
		return err
	}
	index, err := newIndex(version, binaries)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(output), ".image-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(writeArchive(file, index, names), file.Chmod(0o644), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), output)
}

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

// nameAnnotations give the image its name when the archive is loaded.
func nameAnnotations(reference string) (map[string]string, error) {
	tag, err := name.NewTag(reference)
	if err != nil || !strings.HasSuffix(reference, ":"+tag.TagStr()) {
		return nil, fmt.Errorf("%q is not an image name with a tag, such as csiward:v1.0.0", reference)
	}
	// containerd stores this name as it is, and looks up a pod's image under its long form.
	full := tag.Name()
	if tag.RegistryStr() == name.DefaultRegistry {
		full = strings.TrimPrefix(full, "index.")
	}
	return map[string]string{"io.containerd.image.name": full, "org.opencontainers.image.ref.name": tag.TagStr()}, nil
}

// writeArchive writes an OCI image layout as a tar file without times or owners.
func writeArchive(out io.Writer, index v1.ImageIndex, names map[string]string) error {
	dir, err := os.MkdirTemp("", "csiward-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	if err := store.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}
	w, files := tar.NewWriter(out), os.DirFS(dir)
	err = fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		if entry.IsDir() {
			return addDir(w, path)
		}
		content, err := fs.ReadFile(files, path)
		if err != nil {
			return err
		}
		return addFile(w, path, 0o644, content)
	})
	if err != nil {
		return err
	}
	return w.Close()
}

func addDir(w *tar.Writer, path string) error {
	return w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: path + "/", Mode: 0o755})
}

func addFile(w *tar.Writer, path string, mode int64, content []byte) error {
	if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: mode, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := w.Write(content)
	return err
}
