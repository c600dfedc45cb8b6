package serve

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/statedir"
	"github.com/csiward/csiward/policies"
)

// Inputs is what the command line gives. File may be empty.
type Inputs struct {
	File  string
	Flags config.Flags
}

// Source is a configuration and where it came from.
type Source struct {
	Kind report.Source
	// Config is nil or partial if Read gave an error.
	Config *config.Config
	// File is absolute, and Text is its content.
	File string
	Text []byte
	// Copies maps the paths of Wasm modules to the files to load in their place.
	Copies map[string]string
}

// Digest is the SHA-256 of the file, or empty without one.
func (s Source) Digest() string {
	if s.Text == nil {
		return ""
	}
	sum := sha256.Sum256(s.Text)
	return hex.EncodeToString(sum[:])
}

// Read reads the file, or without one the flags.
func (in Inputs) Read() (s Source, err error) {
	if in.File == "" {
		s.Kind = report.FromFlags
		s.Config, err = config.FromFlags(in.Flags, policies.Names())
		return s, err
	}
	s.Kind = report.FromFile
	if s.File, err = filepath.Abs(in.File); err != nil {
		return s, err
	}
	if s.Text, err = config.Read(in.File); err != nil {
		return s, err
	}
	s.Config, err = config.Parse(in.File, s.Text, in.Flags, policies.Names())
	return s, err
}

// StateDir returns the state directory that s names, also if s is bad.
func (in Inputs) StateDir(s Source) statedir.Dir {
	return statedir.At(config.StateDirOf(s.Text, in.Flags))
}

// Fallback returns what to serve in place of a bad file: the last good config,
// or else no policies on the flags' addresses. With neither, the error is the
// file's own and why nothing can stand in for it.
func (in Inputs) Fallback(dir statedir.Dir, bad Source, cause error) (Source, error) {
	if in.File == "" {
		return Source{}, cause
	}
	s, err := in.lastGood(dir)
	if err == nil {
		return s, nil
	}
	why := "no last good config is saved in " + dir.Path()
	if !errors.Is(err, fs.ErrNotExist) {
		why = fmt.Sprintf("the last good config cannot be used (%q)", err)
	}

	flags := in.Flags
	flags.Profile, flags.Policies, flags.StateDir = "", nil, dir.Path()
	if flags.Endpoint == "" || flags.CSIAddress == "" {
		return Source{}, fmt.Errorf("%w\n%s, and without both --endpoint and --csi-address there is nothing to fall back on", cause, why)
	}
	if bad.Config != nil && bad.Config.HTTPEndpoint != "" {
		flags.HTTPEndpoint = bad.Config.HTTPEndpoint // so that the bad config still shows in the metrics
	}
	c, err := config.FromFlags(flags, nil)
	if err != nil {
		return Source{}, fmt.Errorf("%w\n%s, and the flags cannot be served either:\n%w", cause, why, err)
	}
	return Source{Kind: report.NoPolicies, Config: c, File: bad.File}, nil
}

func (in Inputs) lastGood(dir statedir.Dir) (Source, error) {
	saved, err := dir.LastGood()
	if err != nil {
		return Source{}, err
	}
	c, err := config.Parse(saved.File, saved.Text, in.Flags, policies.Names())
	if err != nil {
		return Source{}, err
	}
	copies := map[string]string{}
	for path, digest := range saved.Wasm {
		copies[path] = dir.SavedWasm(digest)
	}
	// A damaged copy must not run.
	for _, d := range c.Drivers {
		for i, p := range d.Policies {
			d.Policies[i].SHA256 = cmp.Or(p.SHA256, saved.Wasm[p.Wasm])
		}
	}
	return Source{Kind: report.FromLastGood, Config: c, File: saved.File, Text: saved.Text, Copies: copies}, nil
}

// Shortens reports whether s is the beginning of earlier and no more, as a file
// is while it is being written again.
func (s Source) Shortens(earlier Source) bool {
	rest, ok := bytes.CutPrefix(earlier.Text, s.Text)
	return ok && len(s.Text) > 0 && len(bytes.TrimSpace(rest)) > 0
}

// CutOff returns an error if s is earlier with its end lost in the middle of a
// line. That can still parse, and no editor leaves a file so.
func (s Source) CutOff(earlier Source) error {
	const lineEnds = "\r\n"
	if !s.Shortens(earlier) || bytes.ContainsAny(earlier.Text[len(s.Text)-1:len(s.Text)+1], lineEnds) {
		return nil
	}
	return config.Problems{{
		File: s.File, Line: 1 + bytes.Count(s.Text, []byte("\n")),
		Message: "the file is the last good one cut off in the middle of this line; write it again, or end it with a line break if that is meant",
	}}
}
