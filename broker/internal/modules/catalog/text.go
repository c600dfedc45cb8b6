package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/internal/page"
	"github.com/csiward/csiward/internal/slice"
)

// Text renders the description for a terminal.
func (d Description) Text() string {
	version := cmp.Or(d.Version, "none")
	if d.Runtime == modules.Builtin {
		version = "that of csiward"
	}
	rows := [][]string{
		{"Name:", d.Name}, {"Version:", version}, {"Summary:", d.Summary},
		{"Runtime:", fmt.Sprintf("%s, ABI %d", d.Runtime, d.ABI)},
	}
	if d.File != "" {
		rows = append(rows, []string{"Size:", fmt.Sprintf("%d bytes", d.Size)}, []string{"SHA-256:", d.SHA256})
	}
	rows = append(rows, []string{"Grants:", list(d.Grants)})
	if d.NeedsMounts {
		rows = append(rows, []string{"Needs:", "seesMounts"})
	}
	for _, warning := range d.Warnings {
		rows = append(rows, []string{"Warning:", warning})
	}
	for _, problem := range d.Problems {
		rows = append(rows, []string{"Problem:", problem})
	}
	var p page.Page
	if p.Table("", rows); len(d.Problems) > 0 {
		p.Line("Methods, facts and grants can depend on the settings; give valid ones with --settings.")
	}
	p.Gap()
	p.Table("", d.hooks())
	p.Gap()
	p.Table("", d.settings())
	return p.String()
}

// Text renders the listing for a terminal.
func (l Listing) Text() string {
	var p page.Page
	for _, d := range l.Policies {
		p.Gap()
		p.Line("%s: %s", d.Name, d.Summary)
		p.Table("  ", d.settings())
	}
	return p.String()
}

func (d Description) hooks() [][]string {
	if len(d.Hooks) == 0 {
		return [][]string{{"It asks for no events."}}
	}
	rows := [][]string{{"METHODS", "WHEN", "FACTS"}}
	for _, h := range d.Hooks {
		kinds := slice.Map(h.Kinds, func(kind string) string { return "every " + kind + " call" })
		when := list(h.When)
		if len(h.AccessModes) > 0 {
			when += ", if " + strings.Join(h.AccessModes, " or ")
		}
		for _, name := range slices.Concat(h.Methods, kinds) {
			rows = append(rows, []string{name, when, list(h.Facts)})
		}
	}
	return rows
}

func (d Description) settings() [][]string {
	if len(d.Settings) == 0 {
		return [][]string{{"It has no settings."}}
	}
	rows := [][]string{{"SETTING", "TYPE", "DEFAULT", "MEANING"}}
	for _, s := range d.Settings {
		kind := cmp.Or(strings.Join(s.Choices, "|"), s.Type)
		if s.List {
			kind = "[" + kind + "]"
		}
		rows = append(rows, []string{s.Key, kind, cmp.Or(s.Default, "-"), s.Help})
	}
	return rows
}

func list(words []string) string { return cmp.Or(strings.Join(words, ", "), "none") }
