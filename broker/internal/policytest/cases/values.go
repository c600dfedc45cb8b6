package cases

import (
	"time"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

func textOr(n *yamldoc.Node, otherwise string) string {
	if text, ok := n.Text(); ok {
		return text
	}
	return otherwise
}

func boolOr(n *yamldoc.Node, otherwise bool) bool {
	if value, ok := n.Bool(); ok {
		return value
	}
	return otherwise
}

func durationOr(n *yamldoc.Node, otherwise time.Duration) time.Duration {
	if value, ok := n.Duration(); ok {
		return value
	}
	return otherwise
}

func texts(n *yamldoc.Node) []string {
	var all []string
	for _, item := range n.Items() {
		all = append(all, textOr(item, ""))
	}
	return all
}

func words(n *yamldoc.Node, noun string, valid ...string) []string {
	var all []string
	for _, item := range n.Items() {
		if word, ok := item.Word(noun, valid...); ok {
			all = append(all, word)
		}
	}
	return all
}

func isWord(n *yamldoc.Node, word string) bool {
	return n.IsScalar() && yamldoc.Fold(textOr(n, "")) == yamldoc.Fold(word)
}

func readMethod(n *yamldoc.Node) *method.Method {
	name, _ := n.Word("method", method.Names()...)
	return method.Find(name)
}

// readCode names the other valid words too, if the text is none of them.
func readCode(n *yamldoc.Node, others ...string) (policy.Code, bool) {
	text, ok := n.Text()
	if !ok {
		return policy.Code_OK, false
	}
	code, ok := policy.ParseCode(text)
	if !ok {
		var valid []string
		for code := range policy.Code_UNAUTHENTICATED + 1 {
			valid = append(valid, code.String())
		}
		n.Problem("%s", yamldoc.Unknown("unknown code", text, append(valid, others...)))
	}
	return code, ok
}

// Age is how long ago something happened, if it has.
type Age struct {
	Ago   time.Duration
	Never bool
}

func readAge(n *yamldoc.Node) Age {
	if isWord(n, "never") {
		return Age{Never: true}
	}
	return Age{Ago: durationOr(n, time.Minute)}
}
