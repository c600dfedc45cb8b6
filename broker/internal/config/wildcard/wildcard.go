// Package wildcard matches text against patterns in which * stands for any
// text, slashes included, and nothing else is special.
package wildcard

import (
	"slices"
	"strings"
)

// Any reports whether text matches one of the patterns.
func Any(patterns []string, text string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Match(pattern, text) })
}

// Match reports whether text matches the whole pattern.
func Match(pattern, text string) bool {
	head, pattern, starred := strings.Cut(pattern, "*")
	if !starred {
		return head == text
	}
	text, ok := strings.CutPrefix(text, head)
	for ok {
		var part string
		if part, pattern, starred = strings.Cut(pattern, "*"); !starred {
			return strings.HasSuffix(text, part)
		}
		_, text, ok = strings.Cut(text, part)
	}
	return false
}
