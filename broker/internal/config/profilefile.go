package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// maxProfileList bounds each list in a profile.
const maxProfileList = 50

// profileReader holds what one reading of a profile's file needs.
type profileReader struct {
	reader
	*profile.Profile
	named map[string]*yamldoc.Node
}

// parseProfile reads the file at path, whose bytes are data. The profile is never nil. The built-ins
// are asked about their settings only for an operator's own: the tests do that for the shipped ones.
func parseProfile(path string, data []byte, own bool) (*profile.Profile, Problems) {
	doc := yamldoc.Parse(path, data)
	r := profileReader{reader{doc: doc}, &profile.Profile{Name: profileNameOf(path)}, map[string]*yamldoc.Node{}}
	if own {
		r.File = path
	}
	switch root := doc.Root; {
	case root == nil:
	case !root.IsSet():
		root.Problem("the file is empty; a profile has a title, its drivers, and policies under both, node or controller")
	case r.Name == "" || yamldoc.Fold(r.Name) == profile.Auto:
		root.Problem("a profile has its file's name, and this one cannot be used; rename the file after the driver, as in acme.yaml")
	case looksLikeConfig(root):
		root.Problem("this is a config, and no profile; a profile has a title, its drivers, and policies under both, node or controller")
	default:
		readKeys(root, r.keys(), r.unknownKey)
	}
	return r.Profile, doc.Problems()
}

// looksLikeConfig knows what profile show prints. A config that lists profiles gets other advice.
func looksLikeConfig(root *yamldoc.Node) bool {
	if root.Get("title") != nil || root.Get(profilesKey) != nil {
		return false
	}
	drivers := root.Get("drivers")
	return drivers == nil && root.Get("policies") != nil || drivers.IsList() && slices.ContainsFunc(drivers.Items(), (*yamldoc.Node).IsMapping)
}

func (r profileReader) keys() []key {
	drivers := declare("drivers", &r.Drivers, boundedList(maxProfileList, driverPattern()), "It lists the names that the driver gives in GetPluginInfo.").require().notEmpty()
	if r.Name == profile.Generic {
		drivers = key{name: "drivers", read: func(n *yamldoc.Node) {
			if !n.IsEmpty() {
				n.Problem("generic is for every driver that has no profile; remove this key, or rename the file")
			}
		}}
	}
	// Many drivers serve both sides from one socket, so a part is told by its methods and not by where the broker runs.
	return []key{
		declare("title", &r.Title, sentence(), "It is what people call the driver.").require(),
		drivers,
		declare("source", &r.Source, pointer(object(r.reader, sourceKeys)), ""),
		declare("ran", &r.Ran, sentence(), ""),
		declare("fuse", &r.FUSE, boolean(), ""),
		declare("both", &r.Both, r.part(), ""),
		declare("node", &r.Node, r.part("Node*"), ""),
		declare("controller", &r.Controller, r.part("Controller*", "Create*", "Delete*", "List*"), ""),
		declare("harms", &r.Harms, boundedList(maxProfileList, value[profile.Harm]{read: r.harm}), ""),
	}
}

func sourceKeys(s *profile.Source) []key {
	return []key{
		declare("repository", &s.Repository, sentence(), ""), declare("version", &s.Version, sentence(), ""),
		declare("commit", &s.Commit, sentence(), ""), declare("files", &s.Files, boundedList(maxProfileList, sentence()), ""),
	}
}

// unknownKey knows what someone who has written a config would try.
func (r profileReader) unknownKey(entry *yamldoc.Node, valid []string) {
	word, inPolicy := yamldoc.Fold(entry.Key()), slices.Contains(valid, "settings")
	switch top := slices.Contains(valid, "title"); {
	case top && strings.HasPrefix(strings.ToLower(entry.Key()), anchorPrefix):
	case top && word == "policies":
		entry.Problem("a profile lists its policies by their calls; write node, controller or both in place of policies")
	case top && word == profilesKey:
		entry.Problem("this is a config, and no profile; name one of the files that it lists")
	case top && word == "name":
		entry.Problem("a profile has its file's name; remove this key")
	case word == "rules" || word == "variables" || word == "wasm" || word == "exec":
		entry.Problem("a profile holds only built-ins, since rules and modules give orders and a profile gives none; move this one into the config's policies")
	case inPolicy && word == "mode":
		entry.Problem("the config sets the mode; for a policy that never enforces, write observe: true")
	case inPolicy && (word == "enforceon" || word == "match" || word == "onerror"):
		entry.Problem("the config sets this; move it into an entry of its policies that has this policy's name")
	default:
		r.reader.unknownKey(entry, valid)
	}
}

func (r profileReader) part(methods ...string) value[[]profile.Policy] {
	return boundedList(maxProfileList, value[profile.Policy]{read: func(n *yamldoc.Node) (profile.Policy, bool) {
		p, before := profile.Policy{Methods: methods}, r.doc.Count()
		if n.IsScalar() {
			p.Use, _ = builtin().read(n)
		} else {
			r.readEntry(n, r.policyKeys(&p), "names no policy; add use, with a built-in")
		}
		if p.Use == "" {
			return p, false
		}
		p.Name = cmp.Or(p.Name, p.Use)
		if earlier := r.named[p.Name]; earlier != nil {
			n.Problem("%s already names the policy on %s; give one of them a name of its own", yamldoc.Quote(p.Name), earlier.Where())
		}
		if r.named[p.Name] = n; p.Everywhere && r.Name != profile.Generic {
			n.Get("everywhere").Problem("only generic gives policies to other profiles; remove this key")
		}
		if r.File != "" {
			checkBuiltin(n, &p)
		}
		return p, r.doc.Count() == before
	}})
}

// readEntry reports noUse for a mapping that lacks use and has no other mistake, which would be the cause.
func (r profileReader) readEntry(n *yamldoc.Node, keys []key, noUse string) {
	before := r.doc.Count()
	if found := readKeys(n, keys, r.unknownKey); r.doc.Count() == before && len(found.set("use", "what")) != 1 {
		n.Problem("%s", noUse)
	}
}

func (r profileReader) policyKeys(p *profile.Policy) []key {
	flow := value[profile.Settings]{read: func(n *yamldoc.Node) (profile.Settings, bool) {
		return profile.Settings(n.Flow()), len(n.Entries()) > 0
	}}
	return []key{
		declare("use", &p.Use, builtin(), ""), declare("name", &p.Name, policyName(), ""),
		declare("settings", &p.Settings, flow, ""), declare("why", &p.Why, sentence(), ""),
		declare("observe", &p.Observe, boolean(), "").notEmpty(), declare("needsMounts", &p.NeedsMounts, boolean(), ""),
		declare("everywhere", &p.Everywhere, boolean(), ""),
	}
}

// Manifests returns what each built-in says of itself with no settings.
func Manifests() []*policy.Manifest {
	return slice.Map(policies.Names(), func(name string) *policy.Manifest { return manifestOf(name, "", false) })
}

func manifestOf(use string, settings profile.Settings, seesMounts bool) *policy.Manifest {
	return policy.Configure(policies.New(use), &policy.Config{SettingsJson: settings.JSON(), SeesMounts: seesMounts, Methods: method.Names()}, func(string) {})
}

// checkBuiltin finds now what would otherwise leave the policy out once the driver has answered.
func checkBuiltin(n *yamldoc.Node, p *profile.Policy) {
	m := manifestOf(p.Use, p.Settings, true)
	for _, found := range m.GetProblems() {
		n.Doc().Add(n.Locate(append([]string{"settings"}, found.GetPath()...), yamldoc.Explain(found.GetMessage(), found.GetWord(), found.GetValid())))
	}
	if hooks := m.GetHooks(); len(m.GetProblems()) == 0 && len(hooks) > 0 && !slices.ContainsFunc(hooks, func(h *policy.Hook) bool {
		_, overlap := narrow(h.GetMethods(), p.Methods)
		return overlap || len(h.GetKinds()) > 0
	}) {
		n.Problem("%s acts on none of this part's calls; move it under node, controller or both, whichever it is for", p.Use)
	}
	p.NeedsMounts = p.NeedsMounts || manifestOf(p.Use, p.Settings, false).GetNeedsMounts()
}

func (r profileReader) harm(n *yamldoc.Node) (h profile.Harm, ok bool) {
	values := mapOf(value[string]{read: func(entry *yamldoc.Node) (string, bool) {
		read, _ := sentence().read(entry)
		if r.File != "" && h.Use != "" {
			checkHarm(entry, manifestOf(h.Use, "", true).GetSettings(), entry.Key())
		}
		return read, true
	}})
	r.readEntry(n, []key{
		declare("use", &h.Use, builtin(), ""), declare("what", &h.What, sentence(), ""),
		declare("with", &h.With, values, "").onlyWith("use"), declare("without", &h.Without, values, "").onlyWith("use"),
		declare("onControllers", &h.OnControllers, boolean(), "").onlyWith("use"),
		declare("why", &h.Why, sentence(), "It says what goes wrong.").require(),
	}, "a harm has either use, with a built-in, or what, with a few words; keep one of them")
	return h, true
}

// checkHarm finds a misspelt key or word, which would be a warning that is never given.
func checkHarm(entry *yamldoc.Node, settings []*policy.Setting, path string) {
	key, rest, nested := strings.Cut(path, ".")
	var valid []string
	for _, s := range settings {
		switch valid = append(valid, s.GetKey()); {
		case yamldoc.Fold(s.GetKey()) != yamldoc.Fold(key):
			continue
		case nested:
			checkHarm(entry, s.GetFields(), rest)
		case entry.IsScalar() && len(s.GetChoices()) > 0:
			entry.Word("value", slice.Distinct(append(s.GetChoices(), profile.AnyValue))...)
		}
		return
	}
	entry.Problem("%s", yamldoc.Unknown("unknown setting", key, valid))
}

// sentence is text for people. It becomes one line, however the file folds it.
func sentence() value[string] {
	return convert(text(), func(s string) string { return strings.Join(strings.Fields(s), " ") })
}

func driverPattern() value[string] {
	bad := func(name string) bool { return name == "" || strings.Contains(name[1:], "*") }
	return convert(except(driverName(), bad, "%s is not a driver name; write it as GetPluginInfo gives it, with a * only in place of its start"), strings.ToLower)
}
