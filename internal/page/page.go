// Package page writes text for a terminal: lines, tables, counts and durations.
package page

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/csiward/csiward/internal/printable"
)

// Page is text for a terminal. Everything on it has passed through Line, so
// nobody's text can add a line or move the cursor.
type Page struct{ text strings.Builder }

func (p *Page) String() string { return p.text.String() }

// Line adds exactly one line, with no spaces at its end.
func (p *Page) Line(format string, args ...any) {
	p.text.WriteString(strings.TrimRight(printable.Line(fmt.Sprintf(format, args...)), " ") + "\n")
}

// Lines adds each of the lines after the prefix.
func (p *Page) Lines(prefix string, lines []string) {
	for _, line := range lines {
		p.Line("%s%s", prefix, line)
	}
}

// Some adds the first lines, and then "and N" and rest if there are more.
func (p *Page) Some(indent string, lines []string, most int, rest string) {
	shown, more := First(lines, most)
	if p.Lines(indent, shown); more > 0 {
		p.Line("%sand %d %s", indent, more, rest)
	}
}

// Indent adds the text of another page.
func (p *Page) Indent(by, text string) {
	for line := range strings.Lines(text) {
		p.Line("%s%s", by, strings.TrimSuffix(line, "\n"))
	}
}

// Gap starts a new paragraph, unless the page is still empty.
func (p *Page) Gap() {
	if p.text.Len() > 0 {
		p.text.WriteString("\n")
	}
}

// Table adds the rows in aligned columns.
func (p *Page) Table(indent string, rows [][]string) { p.Lines(indent, Columns(rows)) }

// Columns returns a line for each row, with the cells aligned.
func Columns(rows [][]string) []string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = fmt.Fprint(w, printable.Line(cell), "\t")
		}
		_, _ = fmt.Fprintln(w)
	}
	_ = w.Flush() // into memory
	return strings.Split(text.String(), "\n")[:len(rows)]
}

// First returns the items that fit, and how many more there are.
func First[T any](items []T, most int) (shown []T, more int) {
	return items[:min(len(items), most)], max(0, len(items)-most)
}

// Span is a duration with no more digits than a person wants.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", max(0, d.Milliseconds()))
	case d < time.Minute:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	default:
		return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
	}
}

// Seconds is Span for a number of seconds.
func Seconds(s float64) string { return Span(time.Duration(s * float64(time.Second))) }

// Ago says how long before now something was.
func Ago(now, then time.Time) string { return Span(now.Sub(then)) + " ago" }

// Count returns "1 noun" or "N nouns".
func Count[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Prefixed returns the text after the prefix, or nothing if the text is empty.
func Prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}
