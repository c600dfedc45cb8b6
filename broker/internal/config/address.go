package config

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
)

// maxSocketPath is what fits in Linux's sockaddr_un.
const maxSocketPath = 107

var (
	otherTransport = regexp.MustCompile(`^(?:[a-zA-Z][\w+.-]*:|[^/]*:\d+$)`)
	variable       = regexp.MustCompile(`^[~$]|\$[({]`)
	globClass      = regexp.MustCompile(`\[[^\]]*\]|\\.`)
	braces         = regexp.MustCompile(`\{[^}]*,[^}]*\}`)
)

// endpoint is a socket's path or glob, and the place that names it.
type endpoint struct {
	path string
	node *yamldoc.Node
}

// checked is a single value that parse accepts. Its errors continue a sentence
// that starts with the value.
func checked(s schema, parse func(string) (string, error)) value[string] {
	return value[string]{s, func(n *yamldoc.Node) (string, bool) {
		text, ok := n.Text()
		if !ok {
			return "", false
		}
		parsed, err := parse(strings.TrimSpace(text))
		if err != nil {
			n.Problem("%s %v", yamldoc.Quote(text), err)
		}
		return parsed, err == nil
	}}
}

func address(parse func(string) (string, error)) value[endpoint] {
	v := checked(schema{Type: []string{"string"}, Pattern: `^([uU][nN][iI][xX]:.|/|[^:@]+$)`}, parse)
	return value[endpoint]{v.schema, func(n *yamldoc.Node) (endpoint, bool) {
		path, ok := v.read(n)
		return endpoint{path, n}, ok
	}}
}

// pathFrom is a path that is made absolute from dir.
func pathFrom(dir string) value[string] {
	return checked(schema{Type: []string{"string"}, MinLength: 1}, func(text string) (string, error) { return absolute(dir, text) })
}

func absolute(dir, text string) (string, error) {
	switch {
	case text == "":
		return "", errors.New("is empty; write a path")
	case strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "", errors.New("holds a character that is not printable; remove it")
	case variable.MatchString(text):
		return "", errors.New("holds ~ or a variable, and those are not expanded; write the path out")
	case strings.Contains(text, "://"):
		return "", errors.New("is a URL; write the path of a local file or folder")
	case !filepath.IsAbs(text):
		text = filepath.Join(dir, text)
	}
	abs, err := filepath.Abs(text)
	if err != nil {
		return "", fmt.Errorf("is relative to a working directory that cannot be read (%w); write an absolute path", err)
	}
	return abs, nil
}

// withoutScheme reads an address as drivers write it. They take what a URL
// would call the host as the path's first part.
func withoutScheme(text string) (string, error) {
	scheme, rest, found := strings.Cut(text, ":")
	unix := found && strings.EqualFold(scheme, "unix")
	if unix {
		text = rest
	}
	switch {
	case strings.HasPrefix(strings.TrimLeft(text, "/"), "@") || strings.EqualFold(scheme, "unix-abstract"):
		return "", errors.New("is an abstract socket; use one with a path, such as unix:///csi/csi.sock")
	case !unix && otherTransport.MatchString(text):
		return "", errors.New("is not a Unix socket, and TCP is not supported; write an address such as unix:///csi/csi.sock")
	case text == "" || strings.HasSuffix(text, "/") || path.Base(text) == "." || path.Base(text) == "..":
		return "", errors.New("does not name a socket; end it with the socket's file name, as in unix:///csi/csi.sock")
	}
	return text, nil
}

func socketPath(text string) (string, error) {
	text, err := withoutScheme(text)
	if err != nil {
		return "", err
	}
	return absolute(".", text)
}

// ListenPath returns the socket that an address names. Its error continues a sentence that starts with the address.
func ListenPath(text string) (string, error) {
	socket, err := socketPath(text)
	switch {
	case err != nil:
		return "", err
	case isGlob(socket):
		return "", errors.New("is a glob, which only instances may be; name one socket")
	}
	return socket, fits(socket)
}

func kubeletPath(text string) (string, error) {
	if bare, err := withoutScheme(text); err == nil && !filepath.IsAbs(bare) {
		return "", errors.New("is not absolute; write the socket's whole path on the node")
	}
	return ListenPath(text)
}

func instancePath(text string) (string, error) {
	pattern, err := socketPath(text)
	if err != nil {
		return "", err
	}
	if strings.Contains(pattern, "**") || braces.MatchString(pattern) {
		return "", errors.New("uses ** or {a,b}, which globs here lack; use *, ? and [a-z], and list several entries")
	}
	for part := range strings.SplitSeq(pattern, "/") {
		if _, err := path.Match(part, ""); err != nil {
			return "", errors.New("is not a valid glob; close each [, or put \\ before it to match it as text")
		}
	}
	shortest := strings.ReplaceAll(globClass.ReplaceAllString(pattern, "x"), "*", "")
	return pattern, fits(shortest)
}

func fits(socket string) error {
	if len(socket) > maxSocketPath {
		return fmt.Errorf("makes a path of %d bytes, and a socket's can have at most %d; use a shorter one", len(socket), maxSocketPath)
	}
	return nil
}

func isGlob(path string) bool { return strings.ContainsAny(path, "*?[") }
