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

// tryEdits reports at load what the guards would refuse on every call.
func (c *compiler) tryEdits(key string, sample *policy.Edits) {
	anyDriver := &policy.Driver{ControllerCapabilities: []string{"PUBLISH_READONLY"}}
	if _, refusals := guard.Edits(c.method, anyDriver, nil, sample); len(refusals) > 0 {
		c.problems = append(c.problems, c.written.Problem(refusals[0].Reason()+"; remove it, or change the rule's methods", key))
	}
}

func (c *compiler) readonly(v config.Value[bool]) action {
	wanted, edit := single(c, "readonly", v, cel.BoolType), &policy.Edits{Readonly: true}
	if v.CEL == nil && !v.Literal {
		c.problems = append(c.problems, c.written.Problem("read-only only tightens, so false does nothing; remove it", "readonly"))
	}
	c.tryEdits("readonly", edit)
	return func(in *input, d *policy.Decision) string {
		if !wanted(in) {
			return ""
		}
		d.Edit = call.Merge(d.Edit, edit)
		return "sets readonly"
	}
}

func (c *compiler) flags(key, verb string, edit func([]string) *policy.Edits) func(config.List) action {
	return func(v config.List) action {
		get := c.texts(key, v)
		c.tryEdits(key, edit(sampleList(v)))
		return func(in *input, d *policy.Decision) string {
			flags := get(in)
			if len(flags) == 0 {
				return ""
			}
			d.Edit = call.Merge(d.Edit, edit(flags))
			return verb + " " + strings.Join(flags, " ")
		}
	}
}

func (c *compiler) keys(key, noun string, edit func(map[string]string) *policy.Edits) func(config.Map) action {
	return func(v config.Map) action {
		get, did := c.mapping(key, v), "edits "+noun
		c.tryEdits(key, edit(sampleMap(v)))
		return func(in *input, d *policy.Decision) string {
			entries := get(in)
			if len(entries) == 0 {
				return ""
			}
			d.Edit = call.Merge(d.Edit, edit(entries))
			return did
		}
	}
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
