package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/csiward/csiward/internal/printable"
)

// Text renders the description for a terminal.
func (d Description) Text() string {
	version := cmp.Or(d.Version, "none")
	if d.Runtime == Builtin {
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
	text := table("", rows)
	if len(d.Problems) > 0 {
		text += "Methods, facts and grants can depend on the settings; give valid ones with --settings.\n"
	}
	return text + "\n" + d.hooks() + "\n" + d.settings("")
}

// Text renders the listing for a terminal.
func (l Listing) Text() string {
	return strings.Join(each(l.Policies, func(d Description) string {
		return printable.Line(d.Name+": "+d.Summary) + "\n" + d.settings("  ")
	}), "\n")
}

func (d Description) hooks() string {
	if len(d.Hooks) == 0 {
		return "It asks for no events.\n"
	}
	rows := [][]string{{"METHODS", "WHEN", "FACTS"}}
	for _, h := range d.Hooks {
		kinds := each(h.Kinds, func(kind string) string { return "every " + kind + " call" })
		when := list(h.When)
		if len(h.AccessModes) > 0 {
			when += ", if " + strings.Join(h.AccessModes, " or ")
		}
		for _, name := range slices.Concat(h.Methods, kinds) {
			rows = append(rows, []string{name, when, list(h.Facts)})
		}
	}
	return table("", rows)
}

func (d Description) settings(indent string) string {
	if len(d.Settings) == 0 {
		return indent + "It has no settings.\n"
	}
	rows := [][]string{{"SETTING", "TYPE", "DEFAULT", "MEANING"}}
	for _, s := range d.Settings {
		kind := cmp.Or(strings.Join(s.Choices, "|"), s.Type)
		if s.List {
			kind = "[" + kind + "]"
		}
		rows = append(rows, []string{s.Key, kind, cmp.Or(s.Default, "-"), s.Help})
	}
	return table(indent, rows)
}

func list(words []string) string { return cmp.Or(strings.Join(words, ", "), "none") }

func table(indent string, rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, indent+strings.Join(each(row, printable.Line), "\t"))
	}
	_ = w.Flush() // into memory
	return text.String()
}
