package yamldoc

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"gopkg.in/yaml.v3"
)

// The limits hold for the document with its aliases expanded.
const (
	maxDepth = 64
	maxNodes = 100_000
	maxText  = 4 * MaxSize
)

const (
	tooDeep = "values are nested more than 64 deep, or an alias stands inside its own anchor; flatten them"
	tooMany = "with its aliases expanded the file holds over 100,000 values or 4 MiB of text; use fewer values and aliases"
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"
)

// pastLimits walks the document as expanding it would, and stops at the first limit.
func pastLimits(root *yaml.Node) (line int, message string) {
	var nodes, text int
	var walk func(y *yaml.Node, depth int) bool
	walk = func(y *yaml.Node, depth int) bool {
		at := y.Line
		if y.Kind == yaml.AliasNode {
			y = y.Alias
		}
		nodes, text = nodes+1, text+len(y.Value)
		switch {
		case depth > maxDepth:
			line, message = at, tooDeep
		case nodes > maxNodes || text > maxText:
			line, message = at, tooMany
		}
		return message != "" || slices.ContainsFunc(y.Content, func(child *yaml.Node) bool { return walk(child, depth+1) })
	}
	walk(root, 0)
	return line, message
}

// builder copies the library's nodes into a tree without aliases, in which each
// node has one path.
type builder struct {
	doc *Doc
	// lossy is set if the file is not UTF-8, so that U+FFFD stands for bytes that could not be read.
	lossy bool
}

func (b builder) build(y *yaml.Node, n *Node) *Node {
	y = resolve(y)
	if y.Style&yaml.TaggedStyle != 0 && !standardTag(y.Tag) {
		n.Problem("%s is a YAML tag, and those are not supported; remove it, or put the value in quotes", Quote(y.Tag))
	}
	switch {
	case y.Kind == yaml.MappingNode:
		n.kind = mapping
		b.addEntries(y, n, map[string]*Node{}, false)
	case y.Kind == yaml.SequenceNode:
		n.kind = list
		for i, item := range y.Content {
			n.children = append(n.children, b.build(item, &Node{doc: b.doc, parent: n, index: i, line: item.Line}))
		}
	case y.Tag != nullTag:
		n.kind, n.text, n.plain = scalar, y.Value, y.Style == 0
		n.valueLine, n.valueColumn = y.Line, y.Column
		b.checkText(y, n)
	}
	return n
}

func (b builder) checkText(y *yaml.Node, n *Node) {
	first, _ := utf8.DecodeRuneInString(y.Value)
	switch {
	case b.lossy && strings.ContainsRune(y.Value, utf8.RuneError):
		n.Problem("%s is not in UTF-8; save the file as UTF-8", Quote(y.Value))
	case y.Style == 0 && strings.ContainsRune("“”„‘’", first):
		n.Problem("%s starts with a typographic quote, which YAML reads as text; use straight quotes", Quote(y.Value))
	}
}

// addEntries gives n the keys of y that it lacks: y's own, then those merged
// into y, of which the first wins.
func (b builder) addEntries(y *yaml.Node, n *Node, have map[string]*Node, merged bool) {
	var merges []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(y.Content, 2) {
		key, value := resolve(pair[0]), pair[1]
		child := &Node{doc: b.doc, parent: n, key: key.Value, line: pair[0].Line, merged: merged}
		switch {
		case key.Kind != yaml.ScalarNode:
			b.doc.problemAt(child.line, "a key must be a single word; if {{ }} is a template, render it first")
		case key.Tag == mergeTag:
			merges = append(merges, value)
		case lines[key.Value] != 0:
			child.Problem("%s", setTwice(lines[key.Value]))
		case have[key.Value] == nil:
			lines[key.Value], have[key.Value] = child.line, child
			b.checkText(key, child)
			n.children = append(n.children, b.build(value, child))
		}
	}
	for _, merge := range merges {
		sources := []*yaml.Node{merge}
		if resolve(merge).Kind == yaml.SequenceNode {
			sources = resolve(merge).Content
		}
		for _, source := range sources {
			if resolve(source).Kind == yaml.MappingNode {
				b.addEntries(resolve(source), n, have, true)
			} else {
				b.doc.problemAt(source.Line, "<< merges only mappings; give it the *alias of one, or a list of those")
			}
		}
	}
}

func setTwice(firstLine int) string {
	return fmt.Sprintf("is already set on line %d; remove one, or put a - before it if it starts a new list entry", firstLine)
}

func resolve(y *yaml.Node) *yaml.Node {
	if y.Kind == yaml.AliasNode {
		return y.Alias
	}
	return y
}

func standardTag(tag string) bool {
	return slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!timestamp", "!!map", "!!seq", nullTag}, tag)
}
