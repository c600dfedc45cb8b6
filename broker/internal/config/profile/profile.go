// Package profile reads what is known of public drivers: the policies that help
// each one, and the settings that harm it.
package profile

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config/wildcard"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/policies/profiles"
)

const (
	// Auto stands for the profile of whichever driver answers.
	Auto = "auto"
	// Generic is the profile of a driver that has none of its own.
	Generic = "generic"
)

// Profile is one file of policies/profiles, whose README explains the keys.
type Profile struct {
	Name    string   `yaml:"-" json:"name"`
	Title   string   `json:"title"`
	Drivers []string `json:"drivers,omitempty"`
	Source  *Source  `json:"source,omitempty"`
	Ran     string   `json:"ran,omitempty"`

	Both       []Policy `json:"both,omitempty"`
	Node       []Policy `json:"node,omitempty"`
	Controller []Policy `json:"controller,omitempty"`
	Harms      []Harm   `json:"harms,omitempty"`

	// The rest describes the driver to tests.
	Habits        []string            `json:"habits,omitempty"`
	Variants      map[string][]string `json:"-"`
	HabitErrors   map[string]string   `yaml:"habitErrors" json:"-"`
	PassingErrors []Error             `yaml:"passingErrors" json:"-"`
	LastingErrors []Error             `yaml:"lastingErrors" json:"-"`
}

// Source is the code that a profile was read from.
type Source struct {
	Repository string   `json:"repository"`
	Version    string   `json:"version"`
	Commit     string   `json:"commit"`
	Files      []string `json:"files"`
}

// Error is a sample of a driver's errors.
type Error struct{ Method, Code, Message string }

// Policy is a built-in that a profile brings.
type Policy struct {
	Name     string   `json:"name"`
	Use      string   `json:"use"`
	Why      string   `json:"why"`
	Settings Settings `json:"settings,omitempty"`
	// Observe is set for a policy that never enforces.
	Observe bool `json:"observe,omitempty"`
	// NeedsMounts is set for one that cannot work, or is not safe, without seesMounts.
	NeedsMounts bool `yaml:"needsMounts" json:"needsMounts,omitempty"`
	// Everywhere is set for a policy of the generic profile that the others get too.
	Everywhere bool `json:"-"`
	// Methods are the patterns that keep it to its part. None means all.
	Methods []string `yaml:"-" json:"methods,omitempty"`
}

// Settings are a policy's, as YAML on one line.
type Settings string

// UnmarshalYAML keeps the values as they were written.
func (s *Settings) UnmarshalYAML(n *yaml.Node) error {
	n.Style = yaml.FlowStyle
	text, err := yaml.Marshal(n)
	*s = Settings(bytes.TrimSpace(text))
	return err
}

// JSON returns the settings as a policy gets them.
func (s Settings) JSON() string {
	if s == "" {
		return ""
	}
	return yamldoc.Parse("", []byte(s)).Root.JSON()
}

// MarshalJSON writes an object, and not the text.
func (s Settings) MarshalJSON() ([]byte, error) { return []byte(s.JSON()), nil }

// Policies returns those of all parts, in the order in which they run.
func (p *Profile) Policies() []Policy { return slices.Concat(p.Both, p.Node, p.Controller) }

// Evidence says how much is known of the driver. It is empty for the generic profile.
func (p *Profile) Evidence() string {
	switch {
	case p.Source == nil:
		return ""
	case p.Ran != "":
		return "model-read and run"
	default:
		return "model-read, not run"
	}
}

// All returns the profiles, sorted by name. They are shared, and must not be changed.
var All = sync.OnceValue(func() []*Profile {
	all, err := read(profiles.Files())
	if err != nil {
		panic(err) // The files are compiled in, and the tests read them.
	}
	return all
})

func read(files fs.FS) ([]*Profile, error) {
	names, err := fs.Glob(files, "*.yaml")
	if err != nil {
		return nil, err
	}
	var all []*Profile
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return nil, err
		}
		p := &Profile{Name: strings.TrimSuffix(name, ".yaml")}
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		if err := decoder.Decode(p); err != nil {
			return nil, fmt.Errorf("profile %s: %w", name, err)
		}
		// Many drivers serve both sides from one socket, so a part is told by its methods and not by where the broker runs.
		complete(p.Both)
		complete(p.Node, "Node*")
		complete(p.Controller, "Controller*", "Create*", "Delete*", "List*")
		all = append(all, p)
	}
	generic := all[slices.IndexFunc(all, func(p *Profile) bool { return p.Name == Generic })]
	for _, p := range all {
		p.Both, p.Node = append(p.Both, p.lacks(generic.Both)...), append(p.Node, p.lacks(generic.Node)...)
	}
	return all, nil
}

// lacks returns the policies for every profile that this one neither has its own of, nor is harmed by.
func (p *Profile) lacks(part []Policy) []Policy {
	return slices.DeleteFunc(slices.Clone(part), func(common Policy) bool {
		return !common.Everywhere || slices.ContainsFunc(p.Policies(), func(own Policy) bool { return own.Name == common.Name }) ||
			slices.ContainsFunc(p.Harms, func(h Harm) bool { return h.Applies(common.Use, common.Settings.JSON()) })
	})
}

func complete(part []Policy, methods ...string) {
	for i, p := range part {
		part[i].Name, part[i].Methods = cmp.Or(p.Name, p.Use), methods
	}
}

// Of returns the driver's own profile, or nil.
func Of(driver string) *Profile {
	return first(func(p *Profile) bool { return wildcard.Any(p.Drivers, strings.ToLower(driver)) })
}

// Find returns the profile with this name or for this driver, or nil.
func Find(name string) *Profile {
	return cmp.Or(first(func(p *Profile) bool { return yamldoc.Fold(p.Name) == yamldoc.Fold(name) }), Of(name))
}

func first(wanted func(*Profile) bool) *Profile {
	if i := slices.IndexFunc(All(), wanted); i >= 0 {
		return All()[i]
	}
	return nil
}

// Names returns the profiles' names, and those of their drivers that are no patterns.
func Names() []string {
	var names []string
	for _, p := range All() {
		names = append(append(names, p.Name), p.Drivers...)
	}
	return slices.Compact(slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, "*") }))
}

// Unknown is the message for a name that is none of the valid ones.
func Unknown(name string, valid []string) string {
	if _, near := yamldoc.Nearest(name, valid); near {
		return yamldoc.Unknown("there is no profile", name, valid) + " csiward profile list shows them all"
	}
	return "there is no profile " + yamldoc.Quote(name) + "; use generic, or one that csiward profile list shows"
}
