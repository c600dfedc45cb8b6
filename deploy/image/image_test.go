package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// program is the smallest ELF file for a machine, with one segment of the given type.
func program(machine elf.Machine, segment elf.ProgType) []byte {
	header := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), 1},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1,
	}
	return must(binary.Append(must(binary.Append(nil, binary.LittleEndian, header)), binary.LittleEndian, elf.Prog64{Type: uint32(segment)}))
}

func save(t *testing.T, path string, content []byte) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, content, 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func packed(t *testing.T, reference string, programs ...[]byte) ([]byte, error) {
	t.Helper()
	var paths []string
	for _, p := range programs {
		paths = append(paths, save(t, filepath.Join(t.TempDir(), "csiward"), p))
	}
	output := save(t, filepath.Join(t.TempDir(), "image.tar"), []byte("the last build"))
	err := pack(output, reference, "v1", paths)
	return must(os.ReadFile(output)), err
}

type file struct {
	Mode    int64
	Content []byte
}

func filesOf(archive io.Reader) map[string]file {
	files, r := map[string]file{}, tar.NewReader(archive)
	for header, err := r.Next(); !errors.Is(err, io.EOF); header, err = r.Next() {
		if must(header, err).Typeflag != tar.TypeDir {
			files[header.Name] = file{header.Mode, must(io.ReadAll(r))}
		}
	}
	return files
}

func unpacked(t *testing.T, archive []byte) (v1.Descriptor, v1.ImageIndex) {
	t.Helper()
	dir := t.TempDir()
	for path, f := range filesOf(bytes.NewReader(archive)) {
		save(t, filepath.Join(dir, path), f.Content)
	}
	top := must(layout.ImageIndexFromPath(dir))
	entry := must(top.IndexManifest()).Manifests[0]
	return entry, must(top.ImageIndex(entry.Digest))
}

func TestEachArchitectureHasItsBinaryAndNothingElse(t *testing.T) {
	programs := map[string][]byte{"amd64": program(elf.EM_X86_64, elf.PT_LOAD), "arm64": program(elf.EM_AARCH64, elf.PT_LOAD)}
	_, index := unpacked(t, must(packed(t, "csiward:v1", programs["amd64"], programs["arm64"])))
	if err := validate.Index(index); err != nil {
		t.Fatal(err)
	}
	got := map[string]map[string]file{}
	for _, entry := range must(index.IndexManifest()).Manifests {
		image := must(index.Image(entry.Digest))
		got[entry.Platform.String()] = filesOf(mutate.Extract(image))
		config := must(image.ConfigFile()).Config
		if diff := cmp.Diff([]string{"PATH=/usr/local/bin", "csiward"}, append(config.Env, config.Entrypoint...)); diff != "" {
			t.Errorf("environment and entry point (-want +got):\n%s", diff)
		}
	}
	want := map[string]map[string]file{
		"linux/amd64": {"usr/local/bin/csiward": {0o755, programs["amd64"]}, rootsFile: {0o644, rootCertificates()}},
		"linux/arm64": {"usr/local/bin/csiward": {0o755, programs["arm64"]}, rootsFile: {0o644, rootCertificates()}},
	}
	if !x509.NewCertPool().AppendCertsFromPEM(rootCertificates()) {
		t.Error("the image has no root certificate")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("files (-want +got):\n%s", diff)
	}
}

func TestEqualBinariesInAnyOrderGiveEqualBytes(t *testing.T) {
	amd, arm := program(elf.EM_X86_64, elf.PT_LOAD), program(elf.EM_AARCH64, elf.PT_LOAD)
	if !bytes.Equal(must(packed(t, "csiward:v1", amd, arm)), must(packed(t, "csiward:v1", arm, amd))) {
		t.Error("the archives differ")
	}
}

func TestTheNameIsTheOneThatContainerdLooksUp(t *testing.T) {
	for reference, want := range map[string]string{
		"csiward:v1":                       "docker.io/library/csiward:v1",
		"index.example.com/ops/csiward:v1": "index.example.com/ops/csiward:v1",
		"localhost:5000/csiward:v1":        "localhost:5000/csiward:v1",
		"localhost/csiward:v1":             "localhost/csiward:v1",
	} {
		entry, _ := unpacked(t, must(packed(t, reference, program(elf.EM_X86_64, elf.PT_LOAD))))
		if got := entry.Annotations["io.containerd.image.name"]; got != want {
			t.Errorf("%s is named %s, want %s", reference, got, want)
		}
	}
}

func TestBadInputIsRefusedAndKeepsTheLastArchive(t *testing.T) {
	good := program(elf.EM_X86_64, elf.PT_LOAD)
	for _, row := range []struct {
		want, reference string
		programs        [][]byte
	}{
		{"with a tag", "csiward", [][]byte{good}},
		{"with a tag", "csiward:v1+dirty", [][]byte{good}},
		{"GOOS=linux", "csiward:v1", [][]byte{[]byte("#!/bin/sh\n")}},
		{"CGO_ENABLED=0", "csiward:v1", [][]byte{program(elf.EM_X86_64, elf.PT_INTERP)}},
		{"amd64 or arm64", "csiward:v1", [][]byte{program(elf.EM_RISCV, elf.PT_LOAD)}},
		{"second binary for amd64", "csiward:v1", [][]byte{good, good}},
	} {
		archive, err := packed(t, row.reference, row.programs...)
		if err == nil || !strings.Contains(err.Error(), row.want) || string(archive) != "the last build" {
			t.Errorf("got %v and an archive of %d bytes, want an error with %q and the old archive", err, len(archive), row.want)
		}
	}
}
