package yamledit

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// edit replaces the text between two offsets.
type edit struct {
	from, to int
	text     string
}

// splicer finds the edits that turn a document's text into that of its draft.
type splicer struct {
	text  string
	edits []edit
	// newValues has the new value of each node passed so far, for its aliases.
	newValues map[*Node]*Node
	failed    bool
}

// splice returns false if the change cannot be made in place. Otherwise the
// result still has to be checked.
func splice(text string, old, now *Node) (string, bool) {
	s := splicer{text: text, newValues: map[*Node]*Node{}}
	s.change(nil, old, now)
	slices.SortStableFunc(s.edits, func(a, b edit) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to)) })
	var out strings.Builder
	at := 0
	for _, e := range s.edits {
		if e.from < at || e.to < e.from {
			return "", false
		}
		out.WriteString(text[at:e.from] + e.text)
		at = e.to
	}
	return out.String() + text[at:], !s.failed
}

func (s *splicer) edit(from, to int, text string) { s.edits = append(s.edits, edit{from, to, text}) }

// stillMatches reports whether an alias or a merged key will still give the value wanted.
func (s *splicer) stillMatches(old, now *Node) bool {
	return Equal(cmp.Or(s.newValues[old.aliasOf], old.aliasOf), now)
}

func (s *splicer) change(parent, old, now *Node) {
	s.newValues[old] = now
	switch {
	case old.aliasOf != nil:
		if !s.stillMatches(old, now) {
			s.replace(parent, old, now)
		}
	case old.Kind != Scalar && old.Kind == now.Kind && slices.ContainsFunc(now.Children, func(c *Node) bool { return c.origin != nil && !c.origin.merged }):
		s.children(old, now)
	case Equal(old, now):
	case old.tag != stringTag || now.tag != stringTag || !s.reword(old, now):
		s.replace(parent, old, now)
	}
}

var (
	word   = regexp.MustCompile(`[\w.-]+`)
	escape = regexp.MustCompile(`\\[!-~]`)
)

// reword changes single words of a string, which keeps its quotes and folding.
func (s *splicer) reword(old, now *Node) bool {
	if !slices.Equal(word.Split(old.Value, -1), word.Split(now.Value, -1)) || scalar(now).Style != scalar(old).Style || readsAsOther(now.Value) {
		return false
	}
	written := s.text[old.start:old.end]
	if strings.HasPrefix(written, `"`) {
		written = escape.ReplaceAllString(written, "  ")
	}
	var edits []edit
	at, words := old.start, word.FindAllString(now.Value, -1)
	for i, was := range word.FindAllString(old.Value, -1) {
		skipped := strings.Index(written[at-old.start:], was)
		if skipped < 0 {
			return false
		}
		if at += skipped + len(was); words[i] != was {
			edits = append(edits, edit{at - len(was), at, words[i]})
		}
	}
	s.edits = append(s.edits, edits...)
	return true
}

// readsAsOther reports whether text without quotes would not be a string.
func readsAsOther(text string) bool {
	return (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).ShortTag() != stringTag
}

// replace writes a value anew, after its key or dash.
func (s *splicer) replace(parent, old, now *Node) {
	switch {
	case parent == nil:
		s.failed = true
	case parent.flow:
		from := old.end - len(strings.TrimLeft(s.text[min(old.gap, old.end):old.end], " "))
		s.edit(from, old.end, s.flowValue(parent, now, old))
	case now.IsNull() && now.Value == "":
		s.edit(old.gap, old.end, "")
	default:
		value := *now
		value.Key = "k"
		text := s.block(parent, &value, old)
		s.edit(old.gap, old.end, strings.TrimPrefix(strings.TrimPrefix(text, "-"), "k:"))
	}
}

// children edits a collection of which at least one written child stays.
func (s *splicer) children(old, now *Node) {
	kept := map[*Node]bool{}
	var last *Node // the latest written child that stays
	var pending []*Node
	for _, child := range now.Children {
		was := child.origin
		kept[was] = true
		switch {
		case was != nil && was.merged && s.stillMatches(was, child):
			s.newValues[was] = child
		case was == nil || was.merged:
			pending = append(pending, child)
		default:
			s.insertBefore(old, was, pending)
			s.change(old, was, child)
			last, pending = was, nil
		}
	}
	s.insertAfter(old, last, pending)
	written := slices.DeleteFunc(slices.Clone(old.Children), func(c *Node) bool { return c.merged })
	if !slices.IsSortedFunc(written, func(a, b *Node) int { return cmp.Compare(a.lead, b.lead) }) {
		s.failed = true // the reader has misjudged where a child ends
		return
	}
	for i, child := range written {
		switch {
		case kept[child]:
		case !old.flow && s.startsLine(child) && (child.lead > last.lead || s.startsLine(written[0])):
			s.edit(s.previousLineEnd(child), lineEnd(s.text, child.end), "")
		case child.lead < last.lead:
			s.edit(child.lead, written[i+1].lead, "")
		default:
			s.edit(written[max(i-1, 0)].end, child.end, "")
		}
	}
}

func (s *splicer) insertBefore(parent, next *Node, added []*Node) {
	for _, child := range added {
		if parent.flow {
			s.edit(next.lead, next.lead, s.flow(parent, child, next)+s.comma(next))
		} else {
			s.edit(next.lead, next.lead, s.block(parent, child, next)+"\n"+s.margin(next))
		}
	}
}

func (s *splicer) insertAfter(parent, last *Node, added []*Node) {
	for _, child := range added {
		if parent.flow {
			s.edit(last.end, last.end, s.comma(last)+s.flow(parent, child, last))
		} else {
			end := lineEnd(s.text, last.end)
			s.edit(end, end, "\n"+s.margin(last)+s.block(parent, child, last))
		}
	}
}

// block writes a child with its key or dash, to line up with a sibling.
func (s *splicer) block(parent, child, sibling *Node) string {
	text, err := blockText(&Node{Kind: parent.Kind, Children: []*Node{uncommented(child)}}, s.margin(sibling))
	s.failed = s.failed || err != nil
	return text
}

func (s *splicer) flow(parent, child, sibling *Node) string {
	text := s.flowValue(parent, child, sibling)
	if parent.Kind == Mapping {
		return quoted(child.Key) + ": " + text
	}
	return text
}

func (s *splicer) comma(sibling *Node) string {
	if s.startsLine(sibling) {
		return ",\n" + s.margin(sibling)
	}
	return ", "
}

// flowValue indents as the parent does, if that has a line for each child.
func (s *splicer) flowValue(parent, value, sibling *Node) string {
	if !s.startsLine(sibling) {
		return flowText(value)
	}
	line, margin := s.text[lineStart(s.text, parent.start):], s.margin(sibling)
	return indented(flowText(value), margin, strings.TrimPrefix(margin, line[:len(line)-len(strings.TrimLeft(line, " \t"))]))
}

func (s *splicer) before(n *Node) string { return s.text[lineStart(s.text, n.lead):n.lead] }

func (s *splicer) startsLine(n *Node) bool {
	return strings.HasSuffix(strings.TrimRight(s.text[:n.lead], " \t"), "\n")
}

// margin is the space that reaches a child's column.
func (s *splicer) margin(n *Node) string {
	if s.startsLine(n) {
		return s.before(n)
	}
	return strings.Repeat(" ", len(s.before(n)))
}

func (s *splicer) previousLineEnd(n *Node) int {
	return len(strings.TrimSuffix(s.text[:lineStart(s.text, n.lead)-1], "\r"))
}
