package report

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/csiward/csiward/internal/printable"
)

// page is text for a terminal. Everything on it has passed through line, so
// nobody's text can add a line or move the cursor.
type page struct{ text strings.Builder }

func (p *page) String() string { return p.text.String() }

func (p *page) line(format string, args ...any) {
	p.text.WriteString(strings.TrimRight(printable.Line(fmt.Sprintf(format, args...)), " ") + "\n")
}

func (p *page) gap() { p.text.WriteString("\n") }

// table prints indented columns under the first row, or else the given line.
func (p *page) table(rows [][]string, ifEmpty string) {
	if len(rows) == 1 {
		if ifEmpty != "" {
			p.line("  %s", ifEmpty)
		}
		return
	}
	for _, line := range align(rows) {
		p.line("  %s", line)
	}
}

func align(rows [][]string) []string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(printable.Line(cell)))
		}
	}
	lines := make([]string, len(rows))
	for r, row := range rows {
		for i, cell := range row {
			lines[r] += fmt.Sprintf("%-*s  ", widths[i], printable.Line(cell))
		}
	}
	return lines
}

// span is a duration with no more digits than a person wants.
func span(d time.Duration) string {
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

func seconds(s float64) string { return span(time.Duration(s * float64(time.Second))) }

func count[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func or(text, otherwise string) string {
	if text == "" {
		return otherwise
	}
	return text
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}
