package yamldoc

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/internal/slice"
)

// maxWord is how many bytes of a user's text are quoted, or compared for spelling.
const maxWord = 160

// Problem is one mistake. A mistake in a flag has no File or Line, and the flag as Key.
type Problem struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// Column is set for a mistake inside a value, such as an expression.
	Column int `json:"column,omitempty"`
	// Key is the path to the value, such as drivers[0].listen.
	Key string `json:"key,omitempty"`
	// Message gives the cause and the fix.
	Message string `json:"message"`
}

// String returns "file:line: key: message" as one line that is safe to print,
// whatever the fields hold.
func (p Problem) String() string {
	place := p.File
	if place != "" && p.Line > 0 {
		place += ":" + strconv.Itoa(p.Line)
		if p.Column > 0 {
			place += ":" + strconv.Itoa(p.Column)
		}
	}
	parts := slices.DeleteFunc([]string{place, p.Key, p.Message}, func(part string) bool { return part == "" })
	return printable.Line(strings.Join(parts, ": "))
}

// Problems is an error with one line for each problem.
type Problems []Problem

func (ps Problems) Error() string { return strings.Join(slice.Map(ps, Problem.String), "\n") }

// Err returns the problems as an error, or nil if there are none.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	return ps
}

// Quote returns a user's text for a message: in quotes, with all that is not
// printable escaped, and cut short if it is very long.
func Quote(text string) string { return strconv.Quote(printable.Clip(text, maxWord)) }

// valueStart matches what stands before a scalar's own text: an anchor, a tag,
// and an opening quote or the line that opens a block.
var valueStart = regexp.MustCompile(`^(?:[&!]\S*\s+)*(?:["']|[|>].*\n)?`)

// LocateText returns, without recording it, a problem at the character of a
// single value that has this index.
func (n *Node) LocateText(index int, message string) Problem {
	p := n.Locate(nil, message)
	if n.valueLine == 0 {
		return p
	}
	lines := strings.SplitAfterN(n.doc.text, "\n", n.valueLine)
	rest := []rune(lines[len(lines)-1])
	start := min(n.valueColumn-1, len(rest))
	at := start + len([]rune(valueStart.FindString(string(rest[start:]))))

	// Quoting and folding only add characters and change white space, so the
	// value's other characters stand in the file in the same order.
	found := at
	for i, r := range []rune(n.text) {
		if unicode.IsSpace(r) {
			continue
		}
		for at < len(rest) && rest[at] != r {
			at++
		}
		if at == len(rest) {
			found = start // it was written as an escape
			break
		}
		if found = at; i >= index {
			break
		}
		at++
		found = at
	}
	p.Line, p.Column = n.valueLine, 1
	for _, r := range rest[:found] {
		if p.Column++; r == '\n' {
			p.Line, p.Column = p.Line+1, 1
		}
	}
	return p
}
