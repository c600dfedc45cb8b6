//go:build long

package differential

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/habit"
)

// exception is a habit that a policy cannot tell from a fault. The refusal must name the setting that
// lifts it, that setting must work, and docs/drivers.md must list it. No driver's own profile has one.
type exception struct {
	habit   habit.Habit
	of      []string // as in subject.what
	setting string
	// remedy is the policy with that setting.
	remedy string
}

func exceptions() []exception {
	rollback, mountcheck, readonly := []string{"builtin/rollback", "profile/generic"}, []string{"builtin/mountcheck"}, []string{"builtin/readonly"}
	return []exception{
		{habit.ChmodAfterMount, rollback, "except", "{use: rollback, settings: {except: {message: chmod}}}"},
		{habit.ResizeAfterMount, rollback, "except", "{use: rollback, settings: {except: {message: resizing}}}"},
		{habit.HostBind, mountcheck, "expect", "{use: mountcheck, settings: {expect: mount}}"},
		{habit.PlainDirectory, mountcheck, "expect", "{use: mountcheck, settings: {expect: any}}"},
		{habit.HostBind, readonly, "verify", "{use: readonly, settings: {verify: false}}"},
		{habit.IgnoreReadonly, readonly, "verify", "{use: readonly, settings: {verify: false}}"},
		{habit.FlagsAsArguments, readonly, "stageFlag", "{use: readonly, settings: {stageFlag: false, verify: false}}"},
	}
}

func (s subject) exceptions() []exception {
	return slices.DeleteFunc(exceptions(), func(e exception) bool { return !slices.Contains(e.of, s.what) || !s.model.habits.Has(e.habit) })
}

func (e exception) namedIn(err error) bool {
	return err != nil && regexp.MustCompile(`\b`+e.setting+`\b`).MatchString(err.Error())
}

func remedySubjects() (subjects []subject) {
	for _, e := range exceptions() {
		subjects = append(subjects, subject{what: "remedy/" + e.setting, config: withPolicies(e.remedy)}.onEach([]habit.Habit{e.habit})...)
	}
	return subjects
}

func TestTheDocsListEachException(t *testing.T) {
	text, err := os.ReadFile("../../docs/drivers.md")
	must(t, err)
	_, section, _ := strings.Cut(string(text), "\n## Exceptions\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, e := range exceptions() {
		lists := func(line string) bool {
			return strings.Contains(line, "`"+string(e.habit)+"`") && strings.Contains(line, "`"+e.setting)
		}
		if !slices.ContainsFunc(strings.Split(section, "\n"), lists) {
			t.Errorf("no line under Exceptions in docs/drivers.md has `%s` and `%s`", e.habit, e.setting)
		}
	}
}
