package yamldoc

import (
	"encoding/json"
	"math"
	"strconv"
)

// maxExact is the largest whole number that every JSON reader holds exactly.
const maxExact = 1 << 53

// JSON returns the node as JSON, with its keys in order. A scalar becomes a
// number or a boolean only if any reader would print that as it was written;
// 0123, 1e3, 1.10, True and dates become strings. So no text is ever altered.
func (n *Node) JSON() string { return string(n.appendJSON(nil)) }

func (n *Node) appendJSON(out []byte) []byte {
	switch {
	case !n.IsSet():
		return append(out, "null"...)
	case n.kind == scalar && n.plain && isLiteral(n.text):
		return append(out, n.text...)
	case n.kind == scalar:
		return appendString(out, n.text)
	}
	brackets := "[]"
	if n.kind == mapping {
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i, child := range n.children {
		if i > 0 {
			out = append(out, ',')
		}
		if n.kind == mapping {
			out = append(appendString(out, child.key), ':')
		}
		out = child.appendJSON(out)
	}
	return append(out, brackets[1])
}

func isLiteral(text string) bool {
	if f, ok := parseNumber(text); ok {
		return text != "-0" && math.Abs(f) <= maxExact && strconv.FormatFloat(f, 'f', -1, 64) == text
	}
	return text == "true" || text == "false"
}

func appendString(out []byte, text string) []byte {
	quoted, _ := json.Marshal(text) //nolint:errchkjson // A string always marshals.
	return append(out, quoted...)
}
