package yamldoc

import (
	"strconv"
	"strings"
)

// Flow returns the node as YAML on one line, with its values as they were written.
func (n *Node) Flow() string {
	switch {
	case !n.IsSet():
		return "null"
	case n.kind == scalar:
		return flowText(n.text, n.plain)
	}
	parts := make([]string, len(n.children))
	for i, child := range n.children {
		if parts[i] = child.Flow(); n.kind == mapping {
			parts[i] = flowText(child.key, simpleKey.MatchString(child.key)) + ": " + parts[i]
		}
	}
	if n.kind == mapping {
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

func flowText(text string, plain bool) string {
	if quoted := strconv.Quote(text); !plain || strings.ContainsAny(quoted, `,[]{}:?\`) {
		return quoted
	}
	return text
}
