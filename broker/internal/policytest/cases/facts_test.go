package cases

import (
	"slices"
	"testing"

	"github.com/csiward/csiward/broker/internal/core/facts"
)

func TestEveryFactOnTheTapeCanBeStated(t *testing.T) {
	keys := new(Case).factKeys()
	for _, fact := range facts.All {
		if fact.Taped != facts.Derived && !slices.ContainsFunc(keys, func(k key) bool { return k.fact.Fact == fact.Fact }) {
			t.Errorf("a replay would lose %s; give it a key in shownKeys", fact.Fact)
		}
	}
	for _, k := range keys {
		if k.calls.Has == nil && k.name != "now" && k.name != "random" {
			t.Errorf("%s states no field that is declared in package facts", k.name)
		}
	}
}
