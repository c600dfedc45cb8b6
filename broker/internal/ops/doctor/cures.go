package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

// cure is a built-in that helps with something that was seen.
type cure struct {
	use      string
	settings profile.Settings
	// does completes the sentence "The policy NAME …".
	does string
	// onNodes is set for a policy that helps a controller's calls from the nodes' brokers.
	onNodes bool
}

const throttledPattern = `(?i)rate.?limit|throttl|too many requests`

var throttled = regexp.MustCompile(throttledPattern)

// lastAnswer returns the last attempt of a call, which shows the driver's own error whatever the policies made of it.
func lastAnswer(call history.Failing) (history.Step, bool) {
	for _, s := range slices.Backward(call.Steps) {
		if s.Kind == trace.Sent && s.Method == "" {
			return s, s.Code != policy.Code_OK.String()
		}
	}
	return history.Step{}, false
}

// curesFor returns the built-ins that are made for this failure.
func (e *exam) curesFor(call history.Failing) (cures []cure) {
	m := method.Find(call.Method)
	answer, failed := lastAnswer(call)
	if m == nil || !failed || e.driver.unresponsive() {
		return nil
	}
	if path := e.driver.Paths[call.Path()]; m.Node && m.SetsUp() {
		switch {
		case path.Succeeded:
			cures = append(cures, cure{use: "republish", does: "keeps a failed repeat from harming the pod that uses the volume"})
		case path.MountPoint != "":
			cures = append(cures, cure{use: "rollback", does: "removes the mount that a failed call leaves, which a repeat may take for finished work"})
		}
	}
	if m.Changes() {
		cures = append(cures, curesForError(m, call, answer)...)
	}
	return cures
}

// curesForError goes by the driver's answer alone.
func curesForError(m *method.Method, call history.Failing, answer history.Step) (cures []cure) {
	is := func(codes ...policy.Code) bool {
		return slices.ContainsFunc(codes, func(c policy.Code) bool { return c.String() == answer.Code })
	}
	answered := answer.Delivery == policy.Delivery_ANSWERED.String()
	switch {
	case is(policy.Code_DEADLINE_EXCEEDED, policy.Code_CANCELLED):
		cures = append(cures, cure{use: "deadline", does: "lets slow work outlive its caller, so that it runs once and finishes"})
	case answer.Delivery == policy.Delivery_LOST.String() && call.Count > 1 && (m.SetsUp() || m.Name == policy.CreateVolume):
		cures = append(cures, cure{use: "hold", does: "stops sending the calls of one volume that crashes the driver, so that the others go on"})
	case !answered:
	case throttled.MatchString(answer.Text):
		cures = append(cures, cure{
			use: "limits", does: "holds calls back while the backend throttles them",
			settings: profile.Settings("{cooldown: {message: " + quote(throttledPattern) + ", for: 30s}}"),
		})
	case is(policy.Code_UNAVAILABLE, policy.Code_ABORTED):
		cures = append(cures, cure{use: "retry", does: "repeats such a call at once, and so spares it the caller's back-off if the error passes"})
	case m.Name == policy.ControllerPublishVolume && is(policy.Code_RESOURCE_EXHAUSTED):
		cures = append(cures, cure{use: "attachlimit", onNodes: true, does: "on the nodes stops the scheduler from filling a node that takes no more disks"})
	case m.Name == policy.ControllerUnpublishVolume && call.Node == "" && is(policy.Code_INVALID_ARGUMENT):
		cures = append(cures, cure{use: "nodeid", does: "sends a detach that names no node to each node that has the volume"})
	case m.Name == policy.ControllerUnpublishVolume && call.Node != "" && is(policy.Code_NOT_FOUND) && strings.Contains(answer.Text, call.Node):
		cures = append(cures, cure{
			use: "nodeid", does: "counts a volume as detached when the driver says that its machine is gone",
			settings: profile.Settings("{gone: {codes: [NotFound], message: " + quote(expression(answer.Text, call)) + "}}"),
		})
	}
	return cures
}

// expression matches the message for any volume and node.
func expression(message string, call history.Failing) string {
	words := strings.Fields(message)
	for i, word := range words {
		if words[i] = regexp.QuoteMeta(word); particular(word, call.Volume, call.Node) {
			words[i] = `\S+`
		}
	}
	return strings.Join(words, `\s+`)
}

// quote makes any text a YAML string of printable characters.
func quote(text string) string { return strconv.QuoteToASCII(text) }

func quoteEach(texts []string) string { return strings.Join(slice.Map(texts, quote), ", ") }

// profile is the driver's own, or the generic one.
func (d Driver) profile() *profile.Profile { return d.Config.ProfileFor(d.PluginName) }

func (d Driver) profileBrings(use string) bool {
	return slices.ContainsFunc(d.profile().Policies(), func(p profile.Policy) bool { return p.Use == use })
}

// prescribe names the cure in the finding, unless it enforces already or would harm this driver.
func (e *exam) prescribe(f finding, c cure) {
	d := e.driver
	running := slice.Filter(d.Policies, func(p report.Policy) bool { return p.Runtime == "built-in" && p.Module == c.use })
	harms := func(h profile.Harm) bool {
		return h.Applies(c.use, c.settings.JSON()) && (!h.OnControllers || !d.Config.SeesMounts)
	}
	if slices.Contains(f.Policies, c.use) || slices.ContainsFunc(running, func(p report.Policy) bool { return p.Mode == config.Enforce }) ||
		!d.profileBrings(c.use) && slices.ContainsFunc(cmp.Or(d.Config.Profiles().Of(d.PluginName), d.profile()).Harms, harms) {
		return
	}
	f.Policies = append(f.Policies, c.use)
	f.Next += fmt.Sprintf(" The policy %s %s", c.use, c.does)
	if len(running) > 0 {
		f.Next += fmt.Sprintf("; here its mode is %s", running[0].Mode)
	}
	f.Next += "."
	if !c.onNodes && !slices.ContainsFunc(e.cures, func(other cure) bool { return other.use == c.use }) {
		e.cures = append(e.cures, c)
	}
}

const suggestionHeader = `# Suggested by csiward doctor. Everything here only observes: the log and explain show what it would do.
# This is not the config in force. Merge it into yours, or the policies that you enforce now will stop.
version: 1
`

// suggest returns a config with each driver's profile, and the cures that the profile lacks.
// One driver's addresses are left to the flags, as in a config for inject.
func suggest(exams []*exam, adopt *config.Adopt) string {
	text := []byte(suggestionHeader)
	line := func(format string, args ...any) { text = fmt.Appendf(text, format+"\n", args...) }
	if len(exams) > 0 { // all drivers share the config's profile files
		if own := slice.Filter(exams[0].driver.Config.WithOwn, func(p *profile.Profile) bool { return p.File != "" }); len(own) > 0 {
			line("profiles: [%s]", quoteEach(slice.Map(own, func(p *profile.Profile) string { return p.File })))
		}
	}
	if adopt != nil {
		line("adopt: {kubeletDir: %s, cgroup: %s, callers: [%s], except: [%s]}", quote(adopt.KubeletDir), quote(adopt.Cgroup), quoteEach(adopt.Callers), quoteEach(adopt.Except))
		line("policies: [{profile: auto, mode: observe}]")
	}
	line("drivers:")
	for _, e := range exams {
		d := e.driver
		if d.Adopted {
			line("  - name: %s", quote(d.PluginName))
		} else {
			line("  - seesMounts: %t", d.Config.SeesMounts)
		}
		if !d.Adopted && (len(exams) > 1 || adopt != nil) {
			line("    listen: %s", quote(d.Listen))
			line("    instances: [%s]", quoteEach(d.Config.Instances))
		}
		line("    policies:")
		brought := func(c cure) bool { return d.profileBrings(c.use) }
		for _, c := range slice.Filter(e.cures, brought) {
			line("      # The profile brings %s, which %s.", c.use, c.does)
		}
		line("      - profile: %s", cmp.Or(d.Config.Profile, &config.Profile{Name: profile.Auto}).Name)
		line("        mode: observe")
		for _, c := range slices.DeleteFunc(e.cures, brought) {
			line("      # It %s.", c.does)
			line("      - use: %s", c.use)
			line("        mode: observe")
			if c.settings != "" {
				line("        settings: %s", c.settings)
			}
		}
	}
	return string(text)
}
