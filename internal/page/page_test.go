package page_test

import (
	"testing"

	"github.com/csiward/csiward/internal/page"
)

func TestNoCellCanBreakATable(t *testing.T) {
	var p page.Page
	p.Gap()
	p.Table("  ", nil)
	p.Table("  ", [][]string{{"NAME", "", "NOTE"}, {"a\tb\n", "", "\x1b[2J"}, {"ü", "", ""}})
	const want = `  NAME      NOTE
  a\tb\n    \x1b[2J
  ü
`
	if got := p.String(); got != want {
		t.Errorf("got\n%s", got)
	}
}
