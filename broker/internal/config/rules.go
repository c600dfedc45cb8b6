package config

import (
	"regexp"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/plugins/policy"
)

// maxRules bounds the time that one policy takes to load and to decide.
const maxRules = 200

// Rules are a policy that is written in the config. Package rules checks their
// expressions, and runs them.
type Rules struct {
	List []Rule
	// Variables are expressions that the rules and other variables can name.
	Variables map[string]*Expression
	// Match is the policy's.
	Match Match
	// JSON is the same for two only if they mean the same.
	JSON string
}

// Conditions returns the text of each rule's condition, and of each variable.
func (r *Rules) Conditions() (texts []string) {
	for _, rule := range r.List {
		if rule.When != nil {
			texts = append(texts, rule.When.Text)
		}
	}
	for _, variable := range r.Variables {
		texts = append(texts, variable.Text)
	}
	return texts
}

// After says at which moment a rule applies.
type After string

// The moments.
const (
	BeforeCall   After = ""
	AfterSuccess After = "success"
	AfterFailure After = "failure"
)

// Rule is a condition and its actions. What is nil is not set.
type Rule struct {
	Methods []string
	After   After
	When    *Expression

	Reject                          *RuleError
	Readonly                        *Value[bool]
	AddMountFlags, RemoveMountFlags *List
	SetParameters, SetVolumeContext *Map

	Retry              *RuleRetry
	ReplaceError, Fail *RuleError
	SetReply           *ReplyValues

	Report *Value[string]

	node *yamldoc.Node
}

// RuleError is an error for the caller.
type RuleError struct {
	Code    Value[policy.Code]
	Message Value[string]
}

// RuleRetry is how often, and how far apart, a call is attempted.
type RuleRetry struct {
	Attempts Value[int64]
	Delay    Value[time.Duration]
}

// Problem locates a mistake at these keys of the rule.
func (r *Rule) Problem(message string, path ...string) Problem { return r.node.Locate(path, message) }

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// variables adds them to the policy's rules, which have been read.
func variables(p *Policy) value[*Rules] {
	each := condition()
	return value[*Rules]{mapOf(each).schema, func(n *yamldoc.Node) (*Rules, bool) {
		if n.IsList() {
			n.Problem("is a list; write a mapping, as in variables: {NAME: EXPRESSION}")
			return nil, true
		}
		entries, read := n.Entries(), map[string]*Expression{}
		if len(entries) > maxRules {
			n.Problem("has %d variables, and the limit is %d; split the rules between several policies", len(entries), maxRules)
			return nil, true
		}
		good := true
		for _, entry := range entries {
			e, ok := each.read(entry)
			if !variableName.MatchString(entry.Key()) {
				entry.Problem("is not a name in CEL; use letters, digits and _, and start with a letter")
			}
			read[entry.Key()], good = e, good && ok
		}
		if !good || p.Rules == nil {
			return nil, true // each rule that uses one would repeat the problem
		}
		p.Rules.Variables, p.Rules.JSON = read, p.Rules.JSON+n.JSON()
		return p.Rules, true
	}}
}

func (r reader) rules() value[*Rules] {
	return value[*Rules]{listSchema(ref("rule")), func(n *yamldoc.Node) (*Rules, bool) {
		if n.IsList() && len(n.Items()) > maxRules {
			n.Problem("has %d rules, and the limit is %d; split them between several policies", len(n.Items()), maxRules)
			return nil, false
		}
		// The good rules are kept, so that their expressions are checked in the same pass.
		return &Rules{List: yamldoc.Each(n, r.rule), JSON: n.JSON()}, true
	}}
}

// actionsAt lists the keys that act at a moment.
func actionsAt(after After) []string {
	return map[After][]string{
		BeforeCall:   {"reject", "readonly", "addMountFlags", "removeMountFlags", "setParameters", "setVolumeContext", "report"},
		AfterSuccess: {"fail", "setReply", "report"},
		AfterFailure: {"retry", "replaceError", "report"},
	}[after]
}

func moments() []After { return []After{BeforeCall, AfterSuccess, AfterFailure} }

func (r reader) ruleKeys(rule *Rule) []key {
	after := convert(choice("value", string(AfterSuccess), string(AfterFailure)), func(word string) After { return After(word) })
	failure := pointer(object(r, errorKeys))
	return []key{
		declare("methods", &rule.Methods, methods(), "It lists the rule's CSI methods; * stands for any text.").require().notEmpty(),
		declare("after", &rule.After, after, "success or failure. Default: the rule applies before the call.").notEmpty(),
		declare("when", &rule.When, condition(), "A CEL expression that must be true. Default: always.").notEmpty(),
		declare("reject", &rule.Reject, failure, "Before: ends the call with this error.").notEmpty(),
		declare("readonly", &rule.Readonly, pointer(orCEL(boolean())), "Before: makes a publish or an attach read-only.").notEmpty(),
		declare("addMountFlags", &rule.AddMountFlags, pointer(textList()), "Before: adds these mount flags.").notEmpty(),
		declare("removeMountFlags", &rule.RemoveMountFlags, pointer(textList()), "Before: removes these mount flags.").notEmpty(),
		declare("setParameters", &rule.SetParameters, pointer(textMap()), "Before: sets these parameters.").notEmpty(),
		declare("setVolumeContext", &rule.SetVolumeContext, pointer(textMap()), "Before: sets these keys of the volume context.").notEmpty(),
		declare("retry", &rule.Retry, r.retry(), "After a failure: attempts the call again."),
		declare("replaceError", &rule.ReplaceError, failure, "After a failure: gives the caller this error instead.").notEmpty(),
		declare("fail", &rule.Fail, failure, "After a success: gives the caller this error.").notEmpty(),
		declare("setReply", &rule.SetReply, r.replyValues(), "After a success: sets the reply's topology, capabilities or max_volumes_per_node.").notEmpty(),
		declare("report", &rule.Report, pointer(orCEL(text())), "Logs and counts this text.").notEmpty(),
	}
}

func (r reader) rule(n *yamldoc.Node) (Rule, bool) {
	rule, before := Rule{node: n}, r.doc.Count()
	found := readKeys(n, r.ruleKeys(&rule), (*yamldoc.Node).UnknownKey)
	if r.doc.Count() > before {
		return rule, false
	}
	allowed := actionsAt(rule.After)
	for _, other := range moments() {
		for _, action := range found.set(actionsAt(other)...) {
			switch {
			case slices.Contains(allowed, action):
			case other == BeforeCall:
				found[action].Problem("acts before the call; remove after, or move this to a rule of its own")
			default:
				found[action].Problem("acts after a %s; give its rule after: %[1]s", other)
			}
		}
	}
	acting := slices.DeleteFunc(found.set(allowed...), func(action string) bool {
		return action == "retry" && (rule.Retry == nil || rule.Retry.Attempts == Value[int64]{Literal: 1}) ||
			action == "report" && (rule.Report == nil || *rule.Report == Value[string]{})
	})
	if r.doc.Count() == before && len(acting) == 0 {
		if idle := found.set(allowed...); len(idle) > 0 {
			found[idle[0]].Problem("does nothing with this value, and the rule has no other action; change it, or remove the rule")
		} else {
			n.Problem("does nothing; add an action, such as %s or report", allowed[0])
		}
	}
	return rule, r.doc.Count() == before
}

// ruleSchema allows each moment its own actions, and asks for one of them.
func (r reader) ruleSchema() schema {
	s := objectSchema(r.ruleKeys(&Rule{}))
	for _, after := range moments() {
		at := schema{Required: []string{"after"}, Properties: map[string]schema{"after": enumSchema([]string{string(after)})}}
		if after == BeforeCall {
			at = schema{Not: &schema{Required: []string{"after"}}}
		}
		var others []string
		for _, other := range moments() {
			others = append(others, slices.DeleteFunc(actionsAt(other), func(action string) bool { return slices.Contains(actionsAt(after), action) })...)
		}
		s.AllOf = append(s.AllOf, schema{If: &at, Then: &schema{AnyOf: eachRequired(actionsAt(after)), Not: &schema{AnyOf: eachRequired(others)}}})
	}
	return s
}

func errorKeys(e *RuleError) []key {
	code := scalar(codeSchema(), "an error code; write one such as InvalidArgument or Unavailable", func(text string) (policy.Code, bool) {
		code, ok := policy.ParseCode(text)
		return code, ok && code != policy.Code_OK
	})
	return []key{
		declare("code", &e.Code, orCEL(code), "It is a gRPC error code, such as InvalidArgument.").require(),
		declare("message", &e.Message, orCEL(text()), "What the caller is told. Default: the rule's number."),
	}
}

func (r reader) retry() value[*RuleRetry] {
	keys := func(retry *RuleRetry) []key {
		retry.Attempts.Literal, retry.Delay.Literal = 3, 200*time.Millisecond
		return []key{
			declare("attempts", &retry.Attempts, orCEL(positive()), "How many attempts there are in all. Default 3."),
			declare("delay", &retry.Delay, orCEL(duration()), "The wait before each further attempt. Default 200ms."),
		}
	}
	settings := pointer(object(r, keys))
	return value[*RuleRetry]{schema{AnyOf: []schema{boolean().schema, settings.schema}}, func(n *yamldoc.Node) (*RuleRetry, bool) {
		if !n.IsScalar() {
			return settings.read(n)
		}
		retry := &RuleRetry{}
		keys(retry)
		wanted, _ := n.Bool()
		return retry, wanted
	}}
}

// checkBesideRules refuses the keys of a policy that rules have no use for. It
// keeps secrets from rules, whatever is granted (G8).
func checkBesideRules(p *Policy, found fields) {
	if p.Rules == nil {
		return
	}
	if found["match"].IsSet() {
		p.Rules.Match, p.Rules.JSON = p.Match, p.Rules.JSON+found["match"].JSON()
	}
	if found["settings"].IsSet() {
		found["settings"].Problem("rules have no settings; write the values in the rules")
	}
	if slices.ContainsFunc(p.Grants, func(g policy.Grant) bool { return g != policy.Grant_SUCCEED }) {
		found["grants"].Problem("rules never see secrets or change a node ID; grant them only succeed, or write a module")
		p.Grants = nil
	}
}
