package yamledit

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/internal/yamlsyntax"
)

const (
	// maxAliased bounds what aliases add to a file: a node counts as nodeSize,
	// and text as its bytes.
	maxAliased = 16 << 20
	nodeSize   = 64
	maxDepth   = 200
)

var (
	errTooDeep = fmt.Errorf("it is nested more than %d levels deep", maxDepth)
	lineBreak  = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")
	directive  = regexp.MustCompile(`(?m)^%(YAML|TAG) `)
)

// reader builds the tree of one YAML document. yaml.v3 says where a node
// starts, so where it ends is worked out here. A wrong end does no harm: each
// edit is checked by reading its result.
type reader struct {
	text    string
	lines   []int
	anchors map[*yaml.Node]*Node
	aliased *int
	// The last place found, from which the next on its line is counted.
	line, column, offset int
}

// parseYAML returns null for a document of only comments.
func parseYAML(text string, aliased *int) (root *Node, err error) {
	// A directive belongs to the next document, and changes nothing that matters here.
	plain := directive.ReplaceAllString(text, "#$1 ")
	decoder := yaml.NewDecoder(strings.NewReader(plain))
	var document yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return Null(""), nil
	} else if err != nil {
		return nil, explained(plain, err)
	}
	if err := decoder.Decode(new(yaml.Node)); err == nil {
		return nil, errors.New("its line ends are of mixed kinds; save it with one kind")
	} else if !errors.Is(err, io.EOF) {
		return nil, explained(plain, err)
	}
	r := reader{text: text, lines: []int{0}, anchors: map[*yaml.Node]*Node{}, aliased: aliased}
	for _, at := range lineBreak.FindAllStringIndex(text, -1) {
		r.lines = append(r.lines, at[1])
	}
	return r.node(document.Content[0], 0, 0)
}

func explained(text string, err error) error {
	line, message := yamlsyntax.Explain(text, err)
	return fmt.Errorf("line %d: %s", line, message)
}

func (r *reader) at(y *yaml.Node) int {
	if y.Line < 1 || y.Line > len(r.lines) {
		return len(r.text)
	}
	if y.Line != r.line || y.Column < r.column {
		r.line, r.column, r.offset = y.Line, 1, r.lines[y.Line-1]
	}
	for ; r.column < y.Column && r.offset < len(r.text); r.column++ {
		_, size := utf8.DecodeRuneInString(r.text[r.offset:])
		r.offset += size
	}
	return r.offset
}

// node reads a value that starts at or after gap.
func (r *reader) node(y *yaml.Node, gap, depth int) (n *Node, err error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	start := r.at(y)
	if y.Kind == yaml.AliasNode {
		return r.alias(y, start)
	}
	n = &Node{source: source{start: r.pastProperties(start), asRead: y, flow: y.Style&yaml.FlowStyle != 0, size: nodeSize + len(y.Value)}}
	n.end = n.start
	switch y.Kind {
	case yaml.MappingNode:
		err = r.mapping(n, y, depth)
	case yaml.SequenceNode:
		err = r.list(n, y, depth)
	default:
		n.Value, n.tag = y.Value, y.ShortTag()
		if n.end = r.scalarEnd(y, n.start); n.end == n.start {
			n.start, n.end = gap, gap
		}
	}
	if n.flow {
		n.end = min(r.skip(n.end, ",:")+1, len(r.text))
	}
	if y.Anchor != "" {
		r.anchors[y] = n
	}
	return n, err
}

func (r *reader) alias(y *yaml.Node, start int) (*Node, error) {
	anchor := r.anchors[y.Alias]
	if anchor == nil {
		return nil, fmt.Errorf("line %d: the alias %q is part of its own anchor", y.Line, y.Value)
	}
	if *r.aliased += anchor.size; *r.aliased > maxAliased {
		return nil, fmt.Errorf("line %d: aliases repeat more than %d MiB; write the values out", y.Line, maxAliased>>20)
	}
	n := *anchor
	n.aliasOf, n.start, n.end = anchor, start, min(start+1+len(y.Value), len(r.text))
	return &n, nil
}

func (r *reader) list(n *Node, y *yaml.Node, depth int) error {
	n.Kind = List
	if n.flow {
		n.end++
	}
	for _, item := range y.Content {
		lead := r.skip(n.end, ",")
		gap := lead
		if !n.flow {
			gap = min(lead+1, len(r.text))
		}
		child, err := r.node(item, gap, depth+1)
		if err != nil {
			return err
		}
		child.Key, child.keyAsRead, child.lead, child.gap = "", nil, lead, gap
		n.Children, n.end, n.size = append(n.Children, child), child.end, n.size+child.size
	}
	return nil
}

func (r *reader) mapping(n *Node, y *yaml.Node, depth int) error {
	n.Kind = Mapping
	if n.flow {
		n.end++
	}
	var merges []*Node
	for i := 0; i+1 < len(y.Content); i += 2 {
		lead := r.at(y.Content[i])
		key, err := r.node(y.Content[i], lead, depth+1)
		if err != nil {
			return err
		}
		gap := key.end
		if colon := r.skip(gap, ""); strings.HasPrefix(r.text[colon:], ":") {
			gap = colon + 1
		}
		child, err := r.node(y.Content[i+1], gap, depth+1)
		if err != nil {
			return err
		}
		child.Key, child.keyAsRead, child.lead, child.gap = key.Value, key.asRead, lead, gap
		n.end, n.size = child.end, n.size+child.size+key.size
		switch {
		case key.tag != "!!merge":
			n.Children = append(n.Children, child)
		case child.Kind == List:
			merges = append(merges, child.Children...)
		default:
			merges = append(merges, child)
		}
	}
	merge(n, merges)
	return nil
}

// merge adds the keys that n lacks. The first mapping to have one wins.
func merge(n *Node, from []*Node) {
	if len(from) == 0 {
		return
	}
	has := map[string]bool{}
	for _, child := range n.Children {
		has[child.Key] = true
	}
	for _, m := range from {
		for _, child := range m.Children {
			if m.Kind == Mapping && !has[child.Key] {
				c := *child
				c.aliasOf, c.merged, has[child.Key] = child, true, true
				n.Children = append(n.Children, &c)
			}
		}
	}
}

// skip passes space, comments and any of the characters in also.
func (r *reader) skip(at int, also string) int {
	for at < len(r.text) {
		switch c := r.text[at]; {
		case c == '#':
			at = lineEnd(r.text, at)
		case strings.IndexByte(" \t\r\n", c) >= 0, strings.IndexByte(also, c) >= 0:
			at++
		default:
			return at
		}
	}
	return len(r.text)
}

// pastProperties passes an anchor and a tag.
func (r *reader) pastProperties(at int) int {
	for range 2 {
		if at < len(r.text) && (r.text[at] == '&' || r.text[at] == '!') {
			at = r.skip(at+len(upTo(r.text[at:], " \t\r\n,]}")), "")
		}
	}
	return at
}

func (r *reader) scalarEnd(y *yaml.Node, start int) int {
	switch {
	case y.Style&yaml.DoubleQuotedStyle != 0:
		return r.quotedEnd(start, '"', `\`)
	case y.Style&yaml.SingleQuotedStyle != 0:
		return r.quotedEnd(start, '\'', "''")
	case y.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		start = lineEnd(r.text, start)
	}
	// Without escapes, the text has the value's words, with other space between.
	for word := range strings.FieldsSeq(y.Value) {
		rest := strings.TrimLeftFunc(r.text[start:], unicode.IsSpace)
		start = min(len(r.text)-len(rest)+len(word), len(r.text))
	}
	return start
}

func (r *reader) quotedEnd(start int, quote byte, escape string) int {
	for at := start + 1; at < len(r.text); at++ {
		if strings.HasPrefix(r.text[at:], escape) {
			at++
		} else if r.text[at] == quote {
			return at + 1
		}
	}
	return len(r.text)
}

func upTo(text, stops string) string {
	if i := strings.IndexAny(text, stops); i >= 0 {
		return text[:i]
	}
	return text
}

func lineEnd(text string, at int) int { return at + len(upTo(text[at:], "\r\n")) }

func lineStart(text string, at int) int { return strings.LastIndexByte(text[:at], '\n') + 1 }
