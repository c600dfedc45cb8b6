package main

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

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
