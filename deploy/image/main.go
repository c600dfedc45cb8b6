// Command image packs static csiward binaries, one for each architecture, into an OCI archive.
// It needs no daemon and no base image, and equal input gives equal bytes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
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
