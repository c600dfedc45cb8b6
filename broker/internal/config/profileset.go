package config

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/config/wildcard"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/policies/profiles"
)

const (
	profilesKey     = "profiles"
	maxProfileFiles = 50

	notAConfig = "this is a profile, and no config; list it under a config's profiles, or check it alone with csiward profile show FILE"
)

var shippedFiles = sync.OnceValue(func() (all []*profile.Profile) {
	names, _ := fs.Glob(profiles.Files(), "*.yaml")
	for _, name := range names {
		text, _ := fs.ReadFile(profiles.Files(), name)
		p, problems := parseProfile(name, text, false)
		if len(problems) > 0 {
			panic(problems) // The files are compiled in, and the tests read them.
		}
		all = append(all, p)
	}
	return all
})

// Shipped returns the profiles that are compiled in, sorted by name.
var Shipped = sync.OnceValue(func() profile.Set { return profile.NewSet(shippedFiles()) })

func orShipped(set profile.Set) profile.Set {
	if set == nil {
		return Shipped()
	}
	return set
}

// ReadProfiles returns the profiles of the config at path, whatever else is wrong with that.
// With no path they are the shipped ones.
func ReadProfiles(path string) (profile.Set, error) {
	if path == "" {
		return Shipped(), nil
	}
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	r := reader{doc: yamldoc.Parse(path, data), dir: filepath.Dir(path), own: &ownProfiles{read: Read}}
	if title := r.doc.Root.Get("title"); title != nil {
		title.Problem(notAConfig)
	}
	r.profileFiles().read(r.doc.Root.Get(profilesKey))
	return orShipped(r.own.all), r.err()
}

// ReadProfile returns the profile in a file, as a config that lists only this one would have it.
func ReadProfile(path string) (*profile.Profile, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	p, problems := parseProfile(path, data, true)
	if len(problems) > 0 {
		return nil, problems
	}
	return profile.NewSet(append([]*profile.Profile{p}, shippedFiles()...))[0], nil
}

// ownProfiles is what the files under a config's profiles hold.
type ownProfiles struct {
	read func(path string) ([]byte, error)
	// all has the shipped ones too. It is nil if there are no files.
	all      profile.Set
	problems Problems
	// incomplete is set if a file has a mistake, so that a name which is not found may well be right.
	incomplete bool
}

// profileFiles reads the files too, so its key is read before any that names a profile.
func (r reader) profileFiles() value[[]string] {
	path := pathFrom(r.dir)
	return value[[]string]{listSchema(path.schema), func(n *yamldoc.Node) (paths []string, ok bool) {
		before, items := r.doc.Count(), n.Items()
		if len(items) > maxProfileFiles {
			n.Problem("has %d files, and the limit is %d; list only those for this broker's drivers", len(items), maxProfileFiles)
			items = nil
		}
		var own profile.Set
		room := yamldoc.MaxSize
		for _, item := range items {
			if item.IsMapping() {
				item.Problem("a profile is a file of its own; save it as NAME.yaml beside this one, and write profiles: [NAME.yaml]")
				continue
			}
			file, ok := path.read(item)
			if !ok {
				continue
			}
			data, err := r.own.read(file)
			if room -= len(data); room < 0 {
				item.Problem("with this file the profiles are over their limit of 1 MiB in all; shorten them")
				break
			}
			if err != nil {
				item.Problem("%v%s", err, shippedHint(item))
				continue
			}
			if p, problems := parseProfile(file, data, true); !clashes(item, p, own) {
				paths, own, r.own.problems = append(paths, file), append(own, p), append(r.own.problems, problems...)
			}
		}
		if r.own.incomplete = r.doc.Count() > before || len(r.own.problems) > 0; len(own) > 0 {
			r.own.all = profile.NewSet(append(own, shippedFiles()...))
		}
		return paths, true
	}}
}

// shippedHint is for one who has written profiles and meant profile.
func shippedHint(item *yamldoc.Node) string {
	if name, _ := item.Text(); yamldoc.Fold(name) == profile.Auto || Shipped().Find(name) != nil {
		return ". To use a shipped profile, write - profile: " + name + " under policies"
	}
	return ""
}

// clashes reports it if an earlier file has p's name, or one of its drivers.
func clashes(item *yamldoc.Node, p *profile.Profile, earlier profile.Set) bool {
	if other := earlier.Named(p.Name); other != nil {
		item.Problem("%s is already the profile %s, since a profile has its file's name; rename or remove one of them", yamldoc.Quote(other.File), other.Name)
		return true
	}
	for _, other := range earlier {
		for _, driver := range p.Drivers {
			if slices.ContainsFunc(other.Drivers, func(taken string) bool { return wildcard.Match(taken, driver) || wildcard.Match(driver, taken) }) {
				item.Problem("%s is already the profile of %s; remove that driver from one of them", yamldoc.Quote(other.File), yamldoc.Quote(driver))
				return true
			}
		}
	}
	return false
}

// profileNameOf is the file's name without its ending.
func profileNameOf(path string) string {
	name := filepath.Base(path)
	if yamldoc.IsFile(name) {
		name = strings.TrimSuffix(name, filepath.Ext(name))
	}
	if yamldoc.Fold(name) == profile.Generic {
		return profile.Generic
	}
	return asName(name)
}
