package chain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

// Problem is a reason why a policy cannot work as configured.
type Problem struct {
	// Path leads to the cause from the policy's entry in the config.
	Path    []string
	Message string
	// For a misspelling, Word is what was found and Valid what is allowed.
	Word  string
	Valid []string
}

// Check holds a loaded policy's manifest against its configuration.
func Check(p Policy, seesMounts bool) []Problem {
	if p.Module == nil {
		return nil
	}
	manifest := p.Module.Manifest()
	var problems []Problem
	for _, found := range manifest.GetProblems() {
		path := append([]string{"settings"}, found.GetPath()...)
		problems = append(problems, Problem{path, found.GetMessage(), found.GetWord(), found.GetValid()})
	}
	if manifest.GetNeedsMounts() && !seesMounts {
		problems = append(problems, Problem{Message: "this policy needs to see the driver's mounts; " +
			"give the broker kubelet's directories and set seesMounts: true (or --sees-mounts)"})
	}
	for _, grant := range manifest.GetGrants() {
		if !slices.Contains(p.Grants, grant) {
			problems = append(problems, Problem{Path: []string{"grants"}, Message: missingGrant(grant)})
		}
	}
	problems = slices.Concat(problems, checkHooks(manifest.GetHooks()), checkCounters(manifest.GetCounters()))
	if len(problems) > 0 {
		return problems // the hooks of a misconfigured policy say little
	}
	return checkMatch(p)
}

// IgnoresOnError reports whether a failure of the policy can never reject a
// call, because all that it is asked about always goes on (G9).
func IgnoresOnError(p Policy) bool {
	methods := Methods(p)
	return len(methods) > 0 && !slices.ContainsFunc(methods, func(m *method.Method) bool { return !m.SurvivesBrokenPolicy() })
}

func missingGrant(grant policy.Grant) string {
	name := config.GrantName(grant)
	if name == "" {
		return fmt.Sprintf("the module needs grant %d, which this release does not know; upgrade csiward", grant)
	}
	return fmt.Sprintf("the module needs the %s grant; if you trust it with that, add %s to its grants", name, name)
}

func checkHooks(hooks []*policy.Hook) []Problem {
	var problems []Problem
	for _, hook := range hooks {
		for _, name := range hook.GetMethods() {
			if m := method.Find(name); m == nil || m.Name != name {
				problems = append(problems, Problem{Message: "the module asks for an unknown method", Word: name, Valid: method.Names()})
			}
		}
		problems = append(problems, checkWatch(hook)...)
		for _, fact := range hook.GetFacts() {
			if _, known := policy.Fact_name[int32(fact)]; !known {
				problems = append(problems, Problem{Message: fmt.Sprintf("the module asks for fact %d, which this release does not know; upgrade csiward", fact)})
			}
		}
	}
	return problems
}

// Methods returns the methods that the policy is asked about.
func Methods(p Policy) []*method.Method {
	return slices.DeleteFunc(method.All(), func(m *method.Method) bool { return link(&p, m) == nil })
}

func checkMatch(p Policy) []Problem {
	unmatched := p
	unmatched.Match.Methods = nil
	all, methods := Methods(unmatched), Methods(p)
	if len(all) == 0 {
		return nil // its settings give it nothing to do, and it has said so
	}
	if len(methods) == 0 {
		return []Problem{{Path: []string{"match", "methods"}, Message: "the policy acts on none of these methods; name one of " + names(all)}}
	}
	var problems []Problem
	together := methods
	for _, key := range keysOf(p.Match) {
		if !slices.ContainsFunc(methods, key.carried) {
			problems = append(problems, Problem{Path: []string{"match", key.name}, Message: "can never match, since none of the policy's methods (" +
				names(methods) + ") carries it; remove the key"})
		}
		together = slice.Filter(together, key.carried)
	}
	if len(problems) == 0 && len(together) == 0 {
		problems = append(problems, Problem{Path: []string{"match"}, Message: "can never match, since none of the policy's methods " +
			"carries all of these keys; use one policy for each"})
	}
	return problems
}

func names(methods []*method.Method) string {
	all := make([]string, len(methods))
	for i, m := range methods {
		all[i] = m.Name
	}
	return strings.Join(all, ", ")
}
