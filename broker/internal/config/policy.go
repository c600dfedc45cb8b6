package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/csiward/csiward/broker/internal/config/wildcard"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/registry"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

var (
	// Names go into labels, command lines and file names.
	nameForm     = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._-]*$`)
	notInName    = regexp.MustCompile(`[^\pL\pM\pN._-]+`)
	moduleSuffix = regexp.MustCompile(`(?i)(\.wasm)?(\.gz)?$`)
)

// Problem locates a mistake that was found on loading the policy. Path leads
// from its entry to the key, such as settings, rules, 0, to.
func (p *Policy) Problem(message string, path ...string) Problem {
	n := p.node
	if n == nil {
		n = new(yamldoc.Doc).Flag("policy "+p.Name, "")
	}
	return n.Locate(path, message)
}

// ModeOn returns the policy's mode on the node with this name, which may be empty.
func (p *Policy) ModeOn(nodeName string) Mode {
	if p.Mode == Enforce && p.EnforceOn != nil && !p.EnforceOn.includes(nodeName) {
		return Observe
	}
	return p.Mode
}

func (e *EnforceOn) includes(nodeName string) bool {
	name := strings.ToLower(strings.TrimSpace(nodeName))
	if name == "" {
		return false
	}
	// A node's rank must never change: raising the percentage only adds nodes,
	// for every policy alike and across releases.
	sum := sha256.Sum256([]byte(name))
	rank := float64(binary.BigEndian.Uint32(sum[:])) / (1 << 32) * 100
	return rank < e.Percent ||
		slices.ContainsFunc(e.Nodes, func(pattern string) bool { return wildcard.Match(strings.ToLower(pattern), name) })
}

// policies reads and names one driver's policies, and returns those fit to load.
func (r reader) policies(entries []*yamldoc.Node) []Policy {
	var p Policy
	keys := r.policyKeys(&p)
	all, fit := make([]Policy, len(entries)), map[*yamldoc.Node]bool{}
	for i, n := range entries {
		p = Policy{Mode: Enforce, node: n}
		fit[n] = r.readPolicy(&p, keys)
		all[i] = p
	}
	nameAll(all)
	return slice.Filter(all, func(p Policy) bool { return fit[p.node] })
}

// readPolicy reports whether p is fit to load: loading it is safe, and would
// find no problem that only follows from one reported here.
func (r reader) readPolicy(p *Policy, keys []key) (fit bool) {
	n, before := p.node, r.doc.Count()
	if n.IsScalar() {
		p.Use, fit = builtin().read(n)
		return fit
	}
	found := readKeys(n, keys, r.unknownKey)
	switch set := found.set(sources()...); {
	case n.IsList():
		return false
	case len(set) == 0:
		n.Problem("names no policy; add profile: auto, use for a built-in, rules, or wasm or exec for a module")
		return false
	case len(set) > 1:
		found[set[1]].Problem("stands beside %s; keep one of them, or put a - before it to start another policy", set[0])
		return false
	}
	// The mistake may be a misspelt pin, and a program is not sandboxed.
	if p.Exec != "" && r.doc.Count() > before {
		return false
	}
	checkBesideRules(p, found)
	badPin := found["sha256"] != nil && p.SHA256 == "" && p.Use == ""
	badSettings := found["settings"].IsSet() && !found["settings"].IsMapping()
	return (p.Use+p.Wasm+p.Exec != "" || p.Rules != nil) && !badPin && !badSettings
}

// nameAll refuses a name that is given twice, and finds a free one for each
// policy that has none.
func nameAll(policies []Policy) {
	taken := map[string]*yamldoc.Node{}
	for _, p := range policies {
		if earlier := taken[p.Name]; earlier != nil {
			p.node.Get("name").Problem("%s already names the policy on %s; choose another name", yamldoc.Quote(p.Name), earlier.Where())
		} else if p.Name != "" {
			taken[p.Name] = p.node
		}
	}
	uses := map[string]int{}
	for i := range policies {
		p := &policies[i]
		for base := p.defaultName(); p.Name == ""; {
			name := base
			if uses[base]++; uses[base] > 1 {
				name += "-" + strconv.Itoa(uses[base])
			}
			if taken[name] == nil {
				p.Name, taken[name] = name, p.node
			}
		}
	}
}

func (p *Policy) defaultName() string {
	if p.Use != "" {
		return p.Use
	}
	if p.Rules != nil {
		return "rules"
	}
	const longest = 56 // Leaves room for a number.
	module := p.Wasm + p.Exec
	if ref, ok := p.Reference(); ok {
		module = ref.Repository() // so that the name outlasts a change of digest
	}
	name := cmp.Or(asName(moduleSuffix.ReplaceAllString(filepath.Base(module), "")), "module")
	return strings.ToValidUTF8(name[:min(len(name), longest)], "")
}

// asName has a dash for all that a name cannot contain.
func asName(text string) string { return strings.Trim(notInName.ReplaceAllString(text, "-"), "._-") }

func policyName() value[string] {
	const want = "a policy name; use up to 63 letters, digits, dots, _ and -, starting with a letter or a digit"
	// Not every editor's regular expressions know Unicode's classes.
	s := schema{Type: []string{"string", "integer"}, Pattern: `^([A-Za-z0-9]|[^\x00-\x7f])([\w.-]|[^\x00-\x7f]){0,62}$`}
	return scalar(s, want, func(name string) (string, bool) {
		return name, nameForm.MatchString(name) && utf8.RuneCountInString(name) <= 63
	})
}

func builtin() value[string] {
	v := choice("built-in", policies.Names()...)
	return value[string]{v.schema, func(n *yamldoc.Node) (string, bool) {
		if n.IsScalar() {
			if text, _ := n.Text(); strings.Contains(text, "/") || strings.Contains(text, ".wasm") {
				n.Problem("%s is not a built-in; name a module's file with wasm or exec, in the config file", yamldoc.Quote(text))
				return "", false
			}
		}
		return v.read(n)
	}}
}

func (r reader) wasm() value[string] {
	return checked(pathFrom(r.dir).schema, func(text string) (string, error) {
		if !registry.IsReference(text) {
			return absolute(r.dir, text)
		}
		ref, err := registry.Parse(text)
		return ref.String(), err
	})
}

// Reference returns where a registry has the policy's module, if it comes from one.
func (p *Policy) Reference() (ref registry.Reference, ok bool) {
	ref, err := registry.Parse(p.Wasm)
	return ref, err == nil
}

func settings() value[string] {
	return value[string]{schema{Type: []string{"object"}}, func(n *yamldoc.Node) (string, bool) {
		if len(n.Entries()) == 0 {
			return "", false
		}
		return n.JSON(), true
	}}
}

func mode() value[Mode] {
	words := []string{string(Enforce), string(Observe), string(Off)}
	return value[Mode]{enumSchema(words, false), func(n *yamldoc.Node) (Mode, bool) {
		// Helm and other YAML 1.1 tools write off back as false.
		if n.JSON() == "false" {
			return Off, true
		}
		word, ok := n.Word("mode", words...)
		return Mode(word), ok
	}}
}

// GrantNames returns the grants as the config spells them, in the ABI's order.
func GrantNames() []string { return []string{"secrets", "succeed", "nodeId", "evict"} }

// GrantNamed returns the grant that has one of the [GrantNames].
func GrantNamed(name string) policy.Grant {
	return policy.Grant(slices.Index(GrantNames(), name) + 1) //nolint:gosec // a short list
}

// GrantName is the grant as the config spells it; "" for an unknown one.
func GrantName(grant policy.Grant) string {
	if names := GrantNames(); grant > 0 && int(grant) <= len(names) {
		return names[grant-1]
	}
	return ""
}

func grants() value[[]policy.Grant] {
	return convert(listOf(convert(choice("grant", GrantNames()...), GrantNamed)), slice.Distinct)
}
