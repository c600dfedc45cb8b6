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

// order is a check that an operator gets by naming a built-in, and the habit that it stops. The refusal must name the
// setting that lifts it, that setting must work, and docs/drivers.md must list it. No profile gives orders.
type order struct {
	habit   habit.Habit
	builtin string
	setting string
	// remedy is the settings that lift it.
	remedy string
}

func orders() []order {
	return []order{
		{habit.HostBind, "mountcheck", "expect", "{expect: mount}"},
		{habit.PlainDirectory, "mountcheck", "expect", "{expect: any}"},
		{habit.HostBind, "readonly", "verify", "{verify: false}"},
		{habit.IgnoreReadonly, "readonly", "verify", "{verify: false}"},
		{habit.FlagsAsArguments, "readonly", "stageFlag", "{stageFlag: false, verify: false}"},
	}
}

func (s subject) orders() []order {
	return slices.DeleteFunc(orders(), func(o order) bool { return s.what != "builtin/"+o.builtin || !s.model.habits.Has(o.habit) })
}

func (o order) namedIn(err error) bool {
	return err != nil && regexp.MustCompile(`\b`+o.setting+`\b`).MatchString(err.Error())
}

func remedySubjects() (subjects []subject) {
	for _, o := range orders() {
		subjects = append(subjects, subject{what: "remedy/" + o.setting, config: withPolicies("{use: " + o.builtin + ", settings: " + o.remedy + "}")}.onEach([]habit.Habit{o.habit})...)
	}
	return subjects
}

func TestTheDocsListEachOrder(t *testing.T) {
	text, err := os.ReadFile("../../docs/drivers.md")
	must(t, err)
	_, section, _ := strings.Cut(string(text), "\n## Exceptions\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, o := range orders() {
		lists := func(line string) bool {
			return strings.Contains(line, "`"+string(o.habit)+"`") && strings.Contains(line, "`"+o.setting)
		}
		if !slices.ContainsFunc(strings.Split(section, "\n"), lists) {
			t.Errorf("no line under Exceptions in docs/drivers.md has `%s` and `%s`", o.habit, o.setting)
		}
	}
}
