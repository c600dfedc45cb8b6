//go:build long

package differential

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/policies"
	"github.com/csiward/csiward/policies/profiles"
)

// subject is one config in front of one driver.
type subject struct {
	// what names the config, as orders do: "profile/generic", "builtin/retry" or "example/fuse.yaml".
	what string
	// on names the driver.
	on     string
	config config
	model  model
	// profile is the one that the broker must choose, if any.
	profile string
	// flags are those that the test needs to come up with this subject.
	flags string
}

func withPolicies(entries ...string) config {
	return config{BrokerSpec: harness.BrokerSpec{Policies: entries}}
}

// driverWith returns the habit with those that it needs in order to matter, or that go with it in real drivers.
// Only a few get raw block, since most make no difference to it.
func driverWith(h habit.Habit) habit.Set {
	switch h {
	case habit.NoStage, habit.StageInSubdirectory, habit.DeviceNode, habit.TrustMount, habit.ReadonlyImage:
		return habit.Set{h}
	case habit.ResizeAfterMount:
		return habit.Set{h, habit.Durable}
	case habit.MountAgain:
		return habit.Set{h, habit.NoStage}
	case habit.LateMount, habit.DaemonInPod:
		return habit.Set{h, habit.Fuse, habit.NoStage, habit.TrustMount, habit.NoAttach, habit.NoBlock}
	case habit.SelfRepair, habit.RemountMissingStage, habit.RemountDead, habit.DropDead, habit.FlagsAsArguments:
		return habit.Set{h, habit.Fuse, habit.NoAttach, habit.NoBlock}
	case habit.TrustCachedStat:
		return habit.Set{h, habit.Fuse, habit.RemountMissingStage, habit.NoAttach, habit.NoBlock}
	case habit.ChmodAfterMount:
		return habit.Set{h, habit.Durable, habit.NoStage, habit.NoAttach, habit.NoBlock}
	case habit.DeleteInline:
		return habit.Set{h, habit.Inline, habit.HostBind}
	case habit.TrustFreshTarget:
		return habit.Set{h, habit.Inline, habit.Refresh, habit.UndoFailedMount}
	case habit.RequireReadonly:
		return habit.Set{h, habit.Inline, habit.RefuseMountFlags, habit.RefuseUnknownContext}
	default:
		return habit.Set{h, habit.NoAttach, habit.NoBlock}
	}
}

// everyHabit returns the habits that need a driver of their own. The others only narrow
// what a driver serves, and are on in several of those. DropSession needs two volumes, and a life has one.
func everyHabit() []habit.Habit {
	return slices.DeleteFunc(habit.All(), func(h habit.Habit) bool {
		return slices.Contains(habit.Set{habit.NoAttach, habit.NeedsAttach, habit.NoBlock, habit.Inline, habit.RefuseMountFlags, habit.RefuseUnknownContext, habit.DropSession}, h)
	})
}

// meantFor returns the habits that a built-in is tried on. One that is not named here gets them all.
func meantFor(builtin string) []habit.Habit {
	switch builtin {
	case "attachlimit", "attachments", "nodeid", "errors", "limits", "lists", "confirm":
		// At their defaults these look at no mount.
		return []habit.Habit{habit.TrustMount}
	case "retry", "republish", "hold", "rollback":
		// These meet the others as a part of generic.
		return []habit.Habit{habit.TrustMount}
	case "deadline":
		return []habit.Habit{habit.TrustMount, habit.TrustFreshTarget, habit.LateMount, habit.SelfRepair}
	case "mountcheck":
		// Generic has it too, with milder settings.
		return []habit.Habit{
			habit.TrustMount, habit.TrustFreshTarget, habit.EmptyStage, habit.StageInSubdirectory, habit.LateMount, habit.DaemonInPod,
			habit.PlainDirectory, habit.Symlink, habit.HostBind, habit.DeviceNode, habit.BindUnchecked, habit.SelfRepair,
		}
	case "readonly":
		return []habit.Habit{
			habit.TrustMount, habit.NoStage, habit.StageInSubdirectory, habit.LateMount, habit.DaemonInPod, habit.SelfRepair, habit.HostBind, habit.DeviceNode,
			habit.ReadonlyImage, habit.ChmodAfterMount, habit.IgnoreReadonly, habit.AddReadonly, habit.RequireReadonly, habit.FlagsAsArguments,
		}
	case "health", "diskcheck":
		return []habit.Habit{
			habit.TrustMount, habit.NoStage, habit.MountAgain, habit.StageInSubdirectory, habit.DaemonInPod, habit.SelfRepair, habit.HostBind, habit.DeviceNode, habit.ReadonlyImage,
		}
	default:
		return everyHabit()
	}
}

// exampleHabits has the habits of the drivers that each example config is for.
func exampleHabits() map[string][]habit.Habit {
	return map[string][]habit.Habit{
		"cloud-block-controller.yaml": {habit.TrustMount},
		"cloud-block-node.yaml":       {habit.TrustMount, habit.BindUnchecked, habit.StageInSubdirectory, habit.DeviceNode, habit.SelfRepair, habit.ResizeAfterMount},
		"fuse.yaml":                   {habit.Fuse, habit.LateMount, habit.DaemonInPod, habit.SelfRepair, habit.RemountMissingStage, habit.FlagsAsArguments},
		"network-filesystem.yaml":     {habit.NoStage, habit.MountAgain, habit.BindUnchecked, habit.RemountDead, habit.ChmodAfterMount},
		"secrets.yaml":                {habit.Refresh, habit.TrustFreshTarget, habit.RequireReadonly},
	}
}

func (s subject) onEach(habits []habit.Habit) (subjects []subject) {
	for _, h := range habits {
		s.on, s.model = string(h), model{habits: driverWith(h)}
		subjects = append(subjects, s)
	}
	return subjects
}

func builtinSubjects() (subjects []subject) {
	for _, name := range policies.Names() {
		subjects = append(subjects, subject{what: "builtin/" + name, config: withPolicies(name)}.onEach(meantFor(name))...)
	}
	return subjects
}

// profileFile is a profile's drivers, and what the test data says of them.
type profileFile struct {
	name          string
	Drivers       []string               `yaml:"drivers"`
	Habits        []string               `yaml:"habits"`
	Variants      map[string][]string    `yaml:"variants"`
	HabitErrors   map[habit.Habit]string `yaml:"habitErrors"`
	PassingErrors []cue.Cue              `yaml:"passingErrors"`
	LastingErrors []cue.Cue              `yaml:"lastingErrors"`
}

// ownErrors returns the driver's errors as cues. Even a lasting one ends when someone mends its cause.
func (p profileFile) ownErrors() []cue.Cue {
	cues := slices.Concat(p.PassingErrors, p.LastingErrors)
	for i := range cues {
		if cues[i].Fault, cues[i].Times = cue.Fail, 1; i >= len(p.PassingErrors) {
			cues[i].Times = 4
		}
	}
	// A life meets faults only once its volume exists. The profiles' own tests play the errors of a create.
	return slices.DeleteFunc(cues, func(c cue.Cue) bool { return c.Method == "CreateVolume" })
}

func readProfiles(t *testing.T) (all []profileFile) {
	files, err := fs.Glob(profiles.Files(), "*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("no profiles were found: %v", err)
	}
	var played map[string]profileFile
	data, err := os.ReadFile("../../policies/profiles/testdata/drivers.yaml")
	must(t, err)
	must(t, yaml.Unmarshal(data, &played))
	for _, file := range files {
		name := strings.TrimSuffix(file, ".yaml")
		p := played[name]
		p.name = name
		text, err := fs.ReadFile(profiles.Files(), file)
		must(t, err)
		if err := yaml.Unmarshal(text, &p); err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		all = append(all, p)
	}
	return all
}

// subject gives the model the name for which the broker chooses this profile.
func (p profileFile) subject(m model) subject {
	if len(p.Drivers) > 0 {
		m.name = p.Drivers[0]
	}
	return subject{what: "profile/" + p.name, profile: p.name, config: withPolicies("{profile: auto}"), model: m}
}

func profileSubjects(t *testing.T) (subjects []subject) {
	for _, p := range readProfiles(t) {
		if len(p.Drivers) == 0 {
			subjects = append(subjects, p.subject(model{}).onEach(everyHabit())...)
			continue
		}
		if len(p.Habits) == 0 {
			t.Errorf("the profile %s lists no habits", p.name)
		}
		variants := map[string][]string{"usual": p.Habits}
		maps.Copy(variants, p.Variants)
		for _, label := range slices.Sorted(maps.Keys(variants)) {
			habits, err := habit.Parse(strings.Join(variants[label], ","))
			if err != nil {
				t.Errorf("%s: %v", p.name, err)
			}
			// Only the drivers of inline volumes keep them in memory.
			if !habits.Has(habit.Inline) && !habits.UsesShare() {
				habits = append(habits, habit.Durable)
			}
			s := p.subject(model{habits: habits, habitErrors: p.HabitErrors, ownErrors: p.ownErrors()})
			s.on = label
			subjects = append(subjects, s)
		}
	}
	// Only for this habit do the broker's own repeats, and the codes it changes, need evidence to be safe.
	for _, s := range subjects {
		if s.model.habits.Has(habit.TrustFreshTarget) {
			s.on, s.config.Blind = s.on+" without seesMounts", true
			subjects = append(subjects, s)
		}
	}
	return subjects
}

func exampleSubjects(t *testing.T) (subjects []subject) {
	files, err := filepath.Glob(filepath.Join(*examplesDir, "*.yaml"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no examples were found in %s: %v", *examplesDir, err)
	}
	for _, file := range files {
		name := filepath.Base(file)
		habits, known := exampleHabits()[name]
		if !known {
			t.Errorf("add %s to exampleHabits, with the habits of the drivers that it is for", name)
		}
		c := readExample(t, file)
		c.controllerOnly = strings.Contains(name, "controller")
		subjects = append(subjects, subject{what: "example/" + name, config: c}.onEach(habits)...)
	}
	return subjects
}

// readExample returns the config of the file's one driver, with every key but its addresses.
func readExample(t *testing.T, path string) (c config) {
	var file struct{ Drivers []map[string]any }
	text, err := os.ReadFile(path)
	must(t, err)
	must(t, yaml.Unmarshal(text, &file))
	if len(file.Drivers) != 1 {
		t.Fatalf("%s must have one entry under drivers", path)
	}
	c.Blind = true
	for key, value := range file.Drivers[0] {
		line, err := json.Marshal(value)
		must(t, err)
		switch key {
		case "listen", "instances":
		case "seesMounts":
			c.Blind = value != true
		case "policies":
			c.Policies = []string{string(line[1 : len(line)-1])}
		default:
			c.Settings = append(c.Settings, fmt.Sprintf("%s: %s", key, line))
		}
	}
	return c
}
