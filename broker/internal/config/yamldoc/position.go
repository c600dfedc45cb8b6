package yamldoc

import (
	"regexp"
	"strings"
	"unicode"
)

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
