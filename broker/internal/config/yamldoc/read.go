package yamldoc

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/csiward/csiward/internal/printable"
)

// MaxSize is the size of the largest file that is read, in bytes.
const MaxSize = 1 << 20

const tooLarge = "the file is over the limit of 1 MiB; check that it is the right file, or shorten it"

// IsFile reports whether name ends as that of a YAML or JSON file does.
func IsFile(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// ReadFile returns the bytes of a regular file of at most [MaxSize]. It never
// waits for a pipe or a device. The error wraps the system's, if there is one.
func ReadFile(path string) ([]byte, error) {
	data, err := readRegular(path)
	if err == nil {
		return data, nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("%s: %w; check the path and the file's permissions", printable.Line(path), pathErr.Err)
	}
	return nil, fmt.Errorf("%s: %w", printable.Line(path), err)
}

func readRegular(path string) ([]byte, error) {
	// Merely opening a device can have effects, so look first.
	if err := regular(os.Stat(path)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // It is only read.
	if err := regular(file.Stat()); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if len(data) > MaxSize {
		return nil, errors.New(tooLarge)
	}
	return data, err
}

func regular(info fs.FileInfo, err error) error {
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return errors.New("is a folder; name the YAML file in it")
	case !info.Mode().IsRegular():
		return errors.New("is a pipe, a socket or a device; save the YAML in a regular file and name that")
	}
	return nil
}

// The library reads YAML 1.2's syntax, but refuses the directive that says so.
var versionDirective = regexp.MustCompile(`(?m)^%YAML[ \t]+1\.2\b`)

// Decode returns the text of a file in UTF-8, or in UTF-16 with a byte order mark.
// It drops what editors add: such marks, other line ends and the end-of-file mark
// of DOS. Lines keep their numbers.
func Decode(data []byte) string {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // It replaces bad bytes, and never fails.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.TrimLeft(line, "\ufeff")
	}
	text = strings.TrimSuffix(strings.Join(lines, "\n"), "\x1a")
	return versionDirective.ReplaceAllString(text, "%YAML 1.1")
}
