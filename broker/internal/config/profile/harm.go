package profile

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/plugins/policy"
)

// AnyValue stands for every value of a setting but false and zero.
const AnyValue = "any"

// Harm is a configuration that is bad for a driver.
type Harm struct {
	// Use is a built-in. It harms if it has all the settings of With, and none of Without.
	// Their keys are paths such as rules.to.
	Use     string            `json:"use,omitempty"`
	With    map[string]string `json:"with,omitempty"`
	Without map[string]string `json:"without,omitempty"`
	// OnControllers is set if it harms only there. A broker that sees mounts is taken for a node's.
	OnControllers bool `json:"onControllers,omitempty"`
	// What names, in place of Use, a harm that no setting shows.
	What string `json:"what,omitempty"`
	Why  string `json:"why"`
}

// Applies reports whether a use of this built-in, with these settings, is the harm.
func (h Harm) Applies(use, settingsJSON string) bool {
	if use == "" || use != h.Use {
		return false
	}
	settings := yamldoc.Parse("", []byte(settingsJSON)).Root
	for path, value := range h.With {
		if !has(settings, path, h.wanted(path, value)) {
			return false
		}
	}
	for path, value := range h.Without {
		if has(settings, path, h.wanted(path, value)) {
			return false
		}
	}
	return true
}

// wanted is the value, or empty for any. Two settings have that word among their own.
func (h Harm) wanted(path, value string) string {
	if key := yamldoc.Fold(path); yamldoc.Fold(value) != AnyValue || h.Use == "mountcheck" && (key == "expect" || key == "stage") {
		return value
	}
	return ""
}

// has reports whether the setting at path has the value, or any if that is empty. In a list, any item counts.
func has(n *yamldoc.Node, path, value string) bool {
	if n.IsList() {
		return slices.ContainsFunc(n.Items(), func(item *yamldoc.Node) bool { return has(item, path, value) })
	}
	if path != "" {
		key, rest, _ := strings.Cut(path, ".")
		return has(n.Get(key), rest, value)
	}
	if !n.IsScalar() {
		return value == "" && !n.IsEmpty()
	}
	text, _ := n.Text()
	if value == "" {
		return !sameValue(text, "0s") && !sameValue(text, "false")
	}
	return sameValue(text, value)
}

// sameValue reports whether text is a spelling of want, which may be a duration, a code, a boolean or a word.
func sameValue(text, want string) bool {
	text = yamldoc.Fold(text)
	if wanted, err := time.ParseDuration(want); err == nil {
		d, err := time.ParseDuration(text)
		return err == nil && d == wanted
	}
	if wanted, ok := policy.ParseCode(want); ok {
		code, ok := policy.ParseCode(text)
		return ok && code == wanted
	}
	if want == "true" || want == "false" {
		value, ok := new(yamldoc.Doc).Flag("", text).Bool()
		return ok && value == (want == "true")
	}
	return text == yamldoc.Fold(want)
}

// Subject names the harm, with keys and values in backquotes: `limits` with `perNode`.
func (h Harm) Subject() string {
	if h.Use == "" {
		return h.What
	}
	subject := "`" + h.Use + "`" + h.describe(" with ", h.With) + h.describe(" without ", h.Without)
	if h.OnControllers {
		subject += " on controllers"
	}
	return subject
}

func (h Harm) describe(word string, settings map[string]string) string {
	var text strings.Builder
	for _, path := range slices.Sorted(maps.Keys(settings)) {
		text.WriteString(word + "`" + strings.TrimSuffix(path+": "+h.wanted(path, settings[path]), ": ") + "`")
		word = " and "
	}
	return text.String()
}
