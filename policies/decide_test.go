package policies_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// A group is one configured built-in and its cases.
type group struct {
	use string
	// settings is a JSON object without its braces.
	settings string
	// blind turns seesMounts off.
	blind bool
	cases []row
}

type row struct {
	name  string
	event *policy.Event
	// want.Reason is a part of the reason.
	want *policy.Decision
}

func table() []group {
	return slices.Concat(retryCases(), rollbackCases(), readonlyCases(), republishCases(), nodeidCases(), attachmentsCases(),
		attachlimitCases(), errorsCases(), deadlineCases(), limitsCases(), mountcheckCases(), healthCases(), holdCases(), diskcheckCases(), confirmCases(), listsCases())
}

func (g group) config() *policy.Config {
	return &policy.Config{
		SettingsJson: "{" + g.settings + "}", SeesMounts: !g.blind,
		Methods: []string{stage, unstage, publish, unpublish, attach, detach, policy.CreateVolume, policy.DeleteVolume},
	}
}

func (g group) compiledIn(t *testing.T) plugins.Module {
	t.Helper()
	m, err := plugins.OpenBuiltin(policies.New(g.use), plugins.Options{Config: g.config()})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestEveryBuiltinHasCases(t *testing.T) {
	for _, name := range policies.Names() {
		if !slices.ContainsFunc(table(), func(g group) bool { return g.use == name }) {
			t.Errorf("%s has no cases", name)
		}
	}
}

// Each call for a volume that a thousand pods share would cost a thousand looks.
func TestNoBuiltinPaysForTheListOfLivePublishes(t *testing.T) {
	readsMounts := func(h *policy.Hook) bool {
		return slices.Contains(h.GetFacts(), policy.Fact_MOUNTS) || slices.Contains(h.GetFacts(), policy.Fact_STALENESS)
	}
	for _, g := range table() {
		if m := g.compiledIn(t).Manifest(); slices.ContainsFunc(m.GetHooks(), readsMounts) && !m.GetSkipsLivePublishes() {
			t.Errorf("%s with {%s} does", g.use, g.settings)
		}
	}
}

func TestCompiledIn(t *testing.T) {
	for _, g := range table() {
		t.Run(g.use, func(t *testing.T) { g.check(t, g.compiledIn(t)) })
	}
}

// check holds m to the expected decisions, and to the compiled-in policy's in every word.
func (g group) check(t *testing.T, m plugins.Module) {
	t.Helper()
	if problems := m.Manifest().GetProblems(); len(problems) > 0 {
		t.Fatal(problems)
	}
	reference := g.compiledIn(t)
	for _, c := range g.cases {
		got := decide(t, m, c.event)
		if d := diff(decide(t, reference, c.event), got); d != "" {
			t.Errorf("%s (-compiled in +got):\n%s", c.name, d)
		}
		if got.SizeVT() > policy.Remember(got.GetNotes()...).SizeVT() && got.GetReason() == "" {
			t.Errorf("%s: %v has no reason", c.name, got)
		}
		want := c.want.CloneVT()
		if want.SizeVT() > 0 && strings.Contains(got.GetReason(), want.GetReason()) {
			want.Reason = got.GetReason()
		}
		if want.GetHint() != "" && strings.Contains(got.GetHint(), want.GetHint()) {
			want.Hint = got.GetHint()
		}
		if d := diff(want, got); d != "" {
			t.Errorf("%s (-want +got):\n%s", c.name, d)
		}
	}
}

// decide gives m only the events and facts that its hooks ask for, as the core
// does, so that a missing hook or fact fails a case.
func decide(t *testing.T, m plugins.Module, full *policy.Event) *policy.Decision {
	t.Helper()
	hooks := slices.DeleteFunc(slices.Clone(m.Manifest().GetHooks()), func(h *policy.Hook) bool { return !wants(h, full) })
	if len(hooks) == 0 {
		return nothing()
	}
	e := full.CloneVT()
	e.Facts = askedFacts(hooks, e.GetFacts())
	if stageLost := e.GetMethod() == stage && !e.Facts.GetStaging().GetMounted(); m.Manifest().GetSkipsLivePublishes() && e.GetMethod() != unstage && !stageLost {
		e.Facts.LivePublishes = nil
	}
	sent := e.CloneVT()
	d, err := m.Decide(t.Context(), e)
	if err != nil {
		t.Fatal(err)
	}
	if changed := diff(sent, e); changed != "" {
		t.Errorf("the policy changed its event:\n%s", changed)
	}
	return d
}

func wants(h *policy.Hook, e *policy.Event) bool {
	switch {
	case !slices.Contains(h.GetMethods(), e.GetMethod()) && !slices.Contains(h.GetKinds(), e.GetKind()):
		return false
	case e.GetPhase() == policy.Phase_WATCH:
		return h.GetWatchMs() > 0
	case e.GetPhase() == policy.Phase_BEFORE:
		return h.GetBefore()
	case e.GetOutcome().GetCode() == ok:
		return h.GetAfterSuccess()
	}
	return h.GetAfterFailure()
}

func askedFacts(hooks []*policy.Hook, all *policy.Facts) *policy.Facts {
	asked := func(fact policy.Fact) bool {
		return slices.ContainsFunc(hooks, func(h *policy.Hook) bool { return slices.Contains(h.GetFacts(), fact) })
	}
	f := &policy.Facts{}
	if asked(policy.Fact_PAST) {
		f.Past = all.Past
	}
	if asked(policy.Fact_MOUNTS) || asked(policy.Fact_STALENESS) {
		f.Target, f.Staging, f.Stage, f.LivePublishes = all.Target, all.Staging, all.Stage, all.LivePublishes
	}
	for _, mount := range []*policy.Mount{f.Target, f.Staging} {
		if mount != nil && !asked(policy.Fact_STALENESS) {
			mount.Health = policy.Health_NOT_PROBED
		}
	}
	if asked(policy.Fact_NOTES) || asked(policy.Fact_SHARED_NOTES) {
		f.Notes = all.Notes
	}
	if asked(policy.Fact_FINDING) {
		f.Finding = all.Finding
	}
	if asked(policy.Fact_DISK) {
		f.Disk = all.Disk
	}
	if asked(policy.Fact_DEATHS) {
		f.Deaths = all.Deaths
	}
	if asked(policy.Fact_ATTACHMENTS) {
		f.Attachments = all.Attachments
	}
	if asked(policy.Fact_REPORTED_ATTACHMENT) {
		f.Reported = all.Reported
	}
	return f
}

func diff[M any](want, got *M) string {
	return cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.Exporter(func(reflect.Type) bool { return true }))
}
