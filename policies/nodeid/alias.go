package nodeid

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/csiward/csiward/plugins/policy"
)

// alias gives some node IDs another spelling.
type alias struct {
	from *regexp.Regexp
	to   string
}

func readAlias(s *policy.Settings) alias {
	from := s.Regexp("from", "A regular expression that must match the whole node ID.")
	a := alias{to: s.String("to", "", "The other ID. $1 or ${1} stands for the first group of from.")}
	if a.to == "" {
		s.Problem("to", "is required; write the other node ID, with $1 for the first group of from")
	}
	if from == nil || from.String() == "" {
		s.Problem("from", "is required; write a regular expression that matches the whole node ID")
		return a
	}
	a.from = from
	// With the longest match preferred, a match of the whole ID is found whenever there is one.
	a.from.Longest()
	if name, found := unknownGroup(from, a.to); found {
		s.Problem("to", fmt.Sprintf("from has no group %q; add the group, or write ${1}x where text follows a group", name))
	}
	return a
}

// unknownGroup finds a reference that regexp would silently expand to nothing,
// which would name the wrong node.
func unknownGroup(from *regexp.Regexp, template string) (string, bool) {
	for _, ref := range regexp.MustCompile(`\$\$|\$\{(\w+)\}|\$(\w+)`).FindAllStringSubmatch(template, -1) {
		name := ref[1] + ref[2]
		n, err := strconv.Atoi(name)
		numbered := err == nil && n <= from.NumSubexp() && strconv.Itoa(n) == name
		if name != "" && !numbered && from.SubexpIndex(name) < 0 {
			return name, true
		}
	}
	return "", false
}

// aliasOf returns the node's other ID by the first alias that matches, or "".
// Only a whole match counts, so that a rule for node-1 leaves node-10 alone.
func (p *nodeid) aliasOf(id string) string {
	for _, a := range p.aliases {
		match := a.from.FindStringSubmatchIndex(id)
		if id == "" || match == nil || match[0] != 0 || match[1] != len(id) {
			continue
		}
		if other := string(a.from.ExpandString(nil, a.to, id, match)); other != id {
			return other
		}
		break
	}
	return ""
}
