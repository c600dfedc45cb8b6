package yamldoc

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
)

// maxExact is the largest whole number that every JSON reader holds exactly.
const maxExact = 1 << 53

// JSON returns the node as JSON, with its keys in order. A scalar becomes a
// number or a boolean only if any reader would print that as it was written;
// 0123, 1e3, 1.10, True and dates become strings. So no text is ever altered.
func (n *Node) JSON() string {
	return n.oneLine("", func(key string) string { return jsonText(key, false) }, jsonText)
}

// Flow returns the node as YAML on one line, with its values as they were written.
func (n *Node) Flow() string {
	return n.oneLine(" ", func(key string) string { return flowText(key, simpleKey.MatchString(key)) }, flowText)
}

func (n *Node) oneLine(space string, key func(string) string, value func(text string, plain bool) string) string {
	switch {
	case !n.IsSet():
		return "null"
	case n.kind == scalar:
		return value(n.text, n.plain)
	}
	parts := make([]string, len(n.children))
	for i, child := range n.children {
		if parts[i] = child.oneLine(space, key, value); n.kind == mapping {
			parts[i] = key(child.key) + ":" + space + parts[i]
		}
	}
	if n.kind == mapping {
		return "{" + strings.Join(parts, ","+space) + "}"
	}
	return "[" + strings.Join(parts, ","+space) + "]"
}

func flowText(text string, plain bool) string {
	if quoted := strconv.Quote(text); !plain || strings.ContainsAny(quoted, `,[]{}:?\`) {
		return quoted
	}
	return text
}

func jsonText(text string, plain bool) string {
	if plain && isLiteral(text) {
		return text
	}
	quoted, _ := json.Marshal(text) //nolint:errchkjson // A string always marshals.
	return string(quoted)
}

func isLiteral(text string) bool {
	if f, ok := parseNumber(text); ok {
		return text != "-0" && math.Abs(f) <= maxExact && strconv.FormatFloat(f, 'f', -1, 64) == text
	}
	return text == "true" || text == "false"
}
