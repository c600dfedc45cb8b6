package serve

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/statedir"
)

// Inputs name a configuration: a file, flags, or both. The flags fill in what
// a file with at most one driver leaves out.
type Inputs struct {
	// File is --config.
	File string
	config.Flags
}

// Source is a configuration and where it came from.
type Source struct {
	Kind report.Source
	// Config is nil or partial if Read gave an error.
	Config *config.Config
	// File is absolute, and Text is its content.
	File string
	Text []byte
	// Profiles maps the paths of its own profiles to their content.
	Profiles map[string][]byte
	// Copies maps the paths of Wasm modules to the files to load in their place.
	Copies map[string]string
}

// Digest is the SHA-256 of the file followed by its own profiles, or empty without a file.
func (s Source) Digest() string {
	if s.Text == nil {
		return ""
	}
	sum := sha256.New()
	sum.Write(s.Text)
	if s.Config != nil {
		for _, path := range s.Config.ProfileFiles {
			sum.Write(s.Profiles[path])
		}
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// Policies returns those that the config's drivers list.
func Policies(c *config.Config) (all []*config.Policy) {
	for _, d := range c.Drivers {
		for i := range d.Policies {
			all = append(all, &d.Policies[i])
		}
	}
	return all
}

// Read reads the file, or without one the flags.
func (in Inputs) Read() (Source, error) { return in.read(func(string) {}) }

// read calls watch with each profile's file before it reads that.
func (in Inputs) read(watch func(path string)) (s Source, err error) {
	if in.File == "" {
		s.Kind = report.FromFlags
		s.Config, err = config.FromFlags(in.Flags)
		return s, err
	}
	s.Kind = report.FromFile
	if s.File, err = filepath.Abs(in.File); err != nil {
		return s, err
	}
	if s.Text, err = config.Read(in.File); err != nil {
		return s, err
	}
	s.Profiles = map[string][]byte{}
	s.Config, err = config.ParseWith(func(path string) (text []byte, err error) {
		watch(path)
		s.Profiles[path], err = config.Read(path)
		return s.Profiles[path], err
	}, in.File, s.Text, in.Flags)
	return s, err
}

// fallback returns what to serve in place of a bad file: the last good config,
// or else no policies, if the flags have addresses. With neither, the error is the
// file's own and why nothing can stand in for it.
func (in Inputs) fallback(dir statedir.Dir, bad Source, cause error) (Source, error) {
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
	if bad.Config != nil && in.onlyInPolicies(cause) {
		return bad.withoutPolicies(), nil // It may have what the flags lack, such as a registration.
	}
	if bad.Config != nil && bad.Config.HTTPEndpoint != "" {
		flags.HTTPEndpoint = bad.Config.HTTPEndpoint // so that the bad config still shows in the metrics
	}
	c, err := config.FromFlags(flags)
	if err != nil {
		return Source{}, fmt.Errorf("%w\n%s, and the flags cannot be served either:\n%w", cause, why, err)
	}
	return Source{Kind: report.NoPolicies, Config: c, File: bad.File}, nil
}

var policiesKey = regexp.MustCompile(`^(drivers(\[\d+\])?\.)?policies\b|^profiles\b`)

// onlyInPolicies reports whether all else in the file is sound.
func (in Inputs) onlyInPolicies(cause error) bool {
	return !slices.ContainsFunc(problemsOf(cause), func(p config.Problem) bool {
		inProfile := p.File != "" && p.Key != "" && p.File != in.File
		return !inProfile && !policiesKey.MatchString(p.Key)
	})
}

func (s Source) withoutPolicies() Source {
	c := *s.Config
	c.Drivers = slices.Clone(c.Drivers)
	for i := range c.Drivers {
		c.Drivers[i].Policies, c.Drivers[i].Profile = nil, nil
	}
	return Source{Kind: report.NoPolicies, Config: &c, File: s.File}
}

func (in Inputs) lastGood(dir statedir.Dir) (Source, error) {
	saved, err := dir.LastGood()
	if err != nil {
		return Source{}, err
	}
	savedProfile := func(path string) ([]byte, error) { return saved.Profiles[path], nil }
	c, err := config.ParseWith(savedProfile, saved.File, saved.Text, in.Flags)
	if flags := in.Flags; err != nil {
		// The mistake may be in these, and must not cost the file's policies.
		flags.Profile, flags.Policies = "", nil
		c, err = config.ParseWith(savedProfile, saved.File, saved.Text, flags)
	}
	if err != nil {
		return Source{}, err
	}
	copies := map[string]string{}
	for path, digest := range saved.Wasm {
		copies[path] = dir.SavedWasm(digest)
	}
	// A damaged copy must not run.
	for _, p := range Policies(c) {
		p.SHA256 = cmp.Or(p.SHA256, saved.Wasm[p.Wasm])
	}
	return Source{Kind: report.FromLastGood, Config: c, File: saved.File, Text: saved.Text, Profiles: saved.Profiles, Copies: copies}, nil
}

// shortens reports whether a file of s is the beginning of what it was in earlier and no more, as it is while it is
// being written again. The error is for one that ends in the middle of a line. That can still parse, and no editor leaves a file so.
func (s Source) shortens(earlier Source) (shorter bool, cutOff error) {
	for i, path := range append([]string{s.File}, slices.Sorted(maps.Keys(s.Profiles))...) {
		text, was := s.Profiles[path], earlier.Profiles[path]
		if i == 0 {
			text, was = s.Text, earlier.Text
		}
		if rest, begins := bytes.CutPrefix(was, text); !begins || len(text) == 0 || len(bytes.TrimSpace(rest)) == 0 {
			continue
		}
		if !bytes.ContainsAny(was[len(text)-1:len(text)+1], "\r\n") {
			return true, config.Problems{{
				File: path, Line: 1 + bytes.Count(text, []byte("\n")),
				Message: "the file is the last good one cut off in the middle of this line; write it again, or end it with a line break if that is meant",
			}}
		}
		shorter = true
	}
	return shorter, nil
}
