package catalog

import (
	"context"
	"log/slog"
	"strings"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// abi is the only version that the runtimes load.
const abi = 1

// Description is what a module says of itself, given some settings.
type Description struct {
	Name    string          `json:"name"`
	Version string          `json:"version,omitempty"`
	Summary string          `json:"summary"`
	Runtime modules.Runtime `json:"runtime"`
	ABI     int             `json:"abi"`
	// File, Size and SHA256 are of the file as it lies on disk.
	File        string    `json:"file,omitempty"`
	Size        int64     `json:"size,omitempty"`
	SHA256      string    `json:"sha256,omitempty"`
	Hooks       []Hook    `json:"hooks"`
	Grants      []string  `json:"grants"`
	NeedsMounts bool      `json:"needsMounts"`
	Settings    []Setting `json:"settings"`
	// Problems are with the settings given; the hooks may then be incomplete.
	Problems []string `json:"problems"`
	Warnings []string `json:"warnings"`
}

// Hook is a set of events that the module asks for.
type Hook struct {
	Methods []string `json:"methods"`
	Kinds   []string `json:"kinds"`
	When    []string `json:"when"`
	Facts   []string `json:"facts"`
	// AccessModes, if any, are the only ones that it is asked about.
	AccessModes []string `json:"accessModes,omitempty"`
}

// Setting is one key. That of a nested object has dots: rules[].to.
type Setting struct {
	Key     string   `json:"key"`
	Type    string   `json:"type"`
	List    bool     `json:"list"`
	Default string   `json:"default,omitempty"`
	Choices []string `json:"choices,omitempty"`
	Help    string   `json:"help"`
}

// Listing is the built-ins, each with no settings.
type Listing struct {
	Policies []Description `json:"policies"`
}

// List describes every built-in.
func List(ctx context.Context) (Listing, error) {
	var l Listing
	for _, name := range policies.Names() {
		d, err := Inspect(ctx, name, "", nil)
		if err != nil {
			return l, err
		}
		l.Policies = append(l.Policies, d)
	}
	return l, nil
}

// Inspect runs a module's configure with seesMounts and these settings, in YAML.
func Inspect(ctx context.Context, name, settings string, log *slog.Logger) (Description, error) {
	config := &policy.Config{SeesMounts: true}
	doc := yamldoc.Parse("--settings", []byte(settings))
	if len(doc.Root.Entries()) > 0 {
		config.SettingsJson = doc.Root.JSON()
	}
	if err := doc.Err(); err != nil {
		return Description{}, err
	}
	source, err := Find(ctx, name)
	if err != nil {
		return Description{}, err
	}
	module, err := Open(ctx, source, plugins.Options{Config: config, Log: log})
	if err != nil {
		return Description{}, err
	}
	defer module.Close()
	d := describe(module.Manifest())
	if d.Runtime = source.Runtime; d.Runtime != modules.Builtin {
		d.File = source.Name
		d.Size, d.SHA256, err = source.Measure()
	}
	return d, err
}

func describe(m *policy.Manifest) Description {
	return Description{
		Name: m.Name, Version: m.Version, Summary: m.Summary, ABI: abi, NeedsMounts: m.NeedsMounts,
		Hooks: slice.Map(m.Hooks, describeHook), Grants: slice.Map(m.Grants, grantName), Settings: describeSettings("", m.Settings),
		Problems: slice.Map(m.Problems, describeProblem), Warnings: append([]string{}, m.Warnings...),
	}
}

func grantName(grant policy.Grant) string {
	if name := config.GrantName(grant); name != "" {
		return name
	}
	return "unknown grant " + grant.String()
}

func describeHook(h *policy.Hook) Hook {
	hook := Hook{
		Methods: append([]string{}, h.GetMethods()...), When: []string{},
		Kinds: slice.Map(h.GetKinds(), policy.Kind.String), Facts: slice.Map(h.GetFacts(), policy.Fact.String),
		AccessModes: slice.Map(h.GetAccessModes(), policy.AccessMode.String),
	}
	for i, wanted := range []bool{h.GetBefore(), h.GetAfterSuccess(), h.GetAfterFailure(), h.GetWatchMs() > 0} {
		if wanted {
			hook.When = append(hook.When, []string{"before", "after-success", "after-failure", "watch"}[i])
		}
	}
	return hook
}

func describeSettings(prefix string, settings []*policy.Setting) []Setting {
	all := []Setting{}
	for _, s := range settings {
		key := prefix + s.GetKey()
		all = append(all, Setting{key, s.GetType(), s.GetList(), s.GetDefault(), s.GetChoices(), s.GetHelp()})
		if s.GetList() {
			key += "[]"
		}
		all = append(all, describeSettings(key+".", s.GetFields())...)
	}
	return all
}

func describeProblem(p *policy.Problem) string {
	return yamldoc.Problem{Key: strings.Join(p.GetPath(), "."), Message: yamldoc.Explain(p.GetMessage(), p.GetWord(), p.GetValid())}.String()
}
