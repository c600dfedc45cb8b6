package rules

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types/ref"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/plugins/policy"
)

// rule is a checked rule for one method.
type rule struct {
	name    string
	when    getter[bool]
	actions []action
}

// action adds its part to a decision, and says what it did; "" if nothing.
type action func(*input, *policy.Decision) string

// apply returns the rule's part of the decision's reason; "" if it did nothing.
func (r *rule) apply(in *input, d *policy.Decision) string {
	if in.rule = r.name; !r.when(in) {
		return ""
	}
	var did []string
	for _, act := range r.actions {
		if text := act(in, d); text != "" {
			did = append(did, text)
		}
	}
	if len(did) == 0 {
		return ""
	}
	return r.name + ": " + strings.Join(did, ", ")
}

func (c *compiler) rule(number int) *rule {
	w := c.written
	r := &rule{name: "rule " + strconv.Itoa(number), when: constant(true)}
	if w.When != nil {
		r.when = evaluated(c, "when", w.When, native[bool], cel.BoolType)
	}
	add(r, w.Report, c.report)
	add(r, w.Reject, c.failure("reject", r.name, "rejects this call", func(d *policy.Decision) **policy.Error { return &d.Reject }))
	add(r, w.Fail, c.failure("fail", r.name, "fails this call", func(d *policy.Decision) **policy.Error { return &d.Fail }))
	add(r, w.Readonly, c.readonly)
	add(r, w.RemoveMountFlags, c.flags("removeMountFlags", "removes", func(flags []string) *policy.Edits { return &policy.Edits{RemoveMountFlags: flags} }))
	add(r, w.AddMountFlags, c.flags("addMountFlags", "adds", func(flags []string) *policy.Edits { return &policy.Edits{AddMountFlags: flags} }))
	add(r, w.SetParameters, c.keys("setParameters", "parameters", func(m map[string]string) *policy.Edits { return &policy.Edits{Parameters: m} }))
	add(r, w.SetVolumeContext, c.keys("setVolumeContext", "the volume context", func(m map[string]string) *policy.Edits { return &policy.Edits{VolumeContext: m} }))
	add(r, w.Retry, c.retry)
	add(r, w.ReplaceError, c.failure("replaceError", r.name, "replaces the error", func(d *policy.Decision) **policy.Error { return &d.ReplaceError }))
	add(r, w.SetReply, c.setReply)
	return r
}

func add[T any](r *rule, written *T, compile func(T) action) {
	if written != nil {
		r.actions = append(r.actions, compile(*written))
	}
}

func (c *compiler) report(v config.Value[string]) action {
	text := single(c, "report", v, cel.StringType)
	return func(in *input, _ *policy.Decision) string { return text(in) }
}

// failure compiles an action that sets one of a decision's errors. The first to do so wins.
func (c *compiler) failure(key, rule, does string, field func(*policy.Decision) **policy.Error) func(config.RuleError) action {
	fallback := rule + " " + does
	return func(v config.RuleError) action {
		code, message := constant(v.Code.Literal), single(c, key+".message", v.Message, cel.StringType)
		if v.Code.CEL != nil {
			code = evaluated(c, key+".code", v.Code.CEL, errorCode, cel.IntType, cel.StringType)
		}
		return func(in *input, d *policy.Decision) string {
			if *field(d) != nil {
				return ""
			}
			e := &policy.Error{Code: cmp.Or(code(in), policy.Code_UNAVAILABLE), Message: cmp.Or(strings.TrimSpace(message(in)), fallback)}
			*field(d) = e
			return strings.Replace(e.Message, fallback, "it "+does, 1)
		}
	}
}

func errorCode(v ref.Val) (policy.Code, error) {
	text := fmt.Sprint(v.Value())
	if code, ok := policy.ParseCode(text); ok && code != policy.Code_OK {
		return code, nil
	}
	return 0, fmt.Errorf("%q is not an error code", text)
}

// edit compiles an action that edits the request with a value, and words what it did.
// It reports at load what the guards would refuse on every call, by trying them on the sample.
func edit[T any](c *compiler, key string, get getter[T], sample T, edits func(T) *policy.Edits, did func(T) string) action {
	anyDriver := &policy.Driver{ControllerCapabilities: []string{"PUBLISH_READONLY"}}
	if _, refusals := guard.Edits(c.method, anyDriver, nil, edits(sample)); len(refusals) > 0 {
		c.problems = append(c.problems, c.written.Problem(refusals[0].Reason()+"; remove it, or change the rule's methods", key))
	}
	return func(in *input, d *policy.Decision) string {
		value := get(in)
		e := edits(value)
		if e.SizeVT() == 0 {
			return ""
		}
		d.Edit = call.Merge(d.Edit, e)
		return did(value)
	}
}

func (c *compiler) readonly(v config.Value[bool]) action {
	if v.CEL == nil && !v.Literal {
		c.problems = append(c.problems, c.written.Problem("read-only only tightens, so false does nothing; remove it", "readonly"))
	}
	edits := func(wanted bool) *policy.Edits { return &policy.Edits{Readonly: wanted} }
	return edit(c, "readonly", single(c, "readonly", v, cel.BoolType), true, edits, func(bool) string { return "sets readonly" })
}

func (c *compiler) flags(key, verb string, edits func([]string) *policy.Edits) func(config.List) action {
	did := func(flags []string) string { return verb + " " + strings.Join(flags, " ") }
	return func(v config.List) action { return edit(c, key, c.texts(key, v), sampleList(v), edits, did) }
}

func (c *compiler) keys(key, noun string, edits func(map[string]string) *policy.Edits) func(config.Map) action {
	did := func(map[string]string) string { return "edits " + noun }
	return func(v config.Map) action { return edit(c, key, c.mapping(key, v), sampleMap(v), edits, did) }
}

func (c *compiler) retry(v config.RuleRetry) action {
	attempts, delay := single(c, "retry.attempts", v.Attempts, cel.IntType), single(c, "retry.delay", v.Delay, cel.DurationType)
	return func(in *input, d *policy.Decision) string {
		most := attempts(in)
		if int64(in.event.Attempt) >= most {
			return ""
		}
		d.Retry = &policy.Retry{DelayMs: max(d.Retry.GetDelayMs(), delay(in).Milliseconds())}
		return fmt.Sprintf("attempt %d of %d failed", in.event.Attempt, most)
	}
}
