// Package yamldoc reads YAML files that people write. It accepts the forms that
// mean one thing, refuses input past its limits at once, and collects every
// mistake with its file, line, key and fix.
//
// The getters of [Node] record a problem in the [Doc] and return a zero value,
// so a reader goes through the whole file and calls [Doc.Err] at the end.
package yamldoc

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/internal/yamlsyntax"
)

const maxProblems = 200

// Doc is one file and the problems found in it so far. The zero value has no
// file, and serves for reading flags alone.
type Doc struct {
	// Root is nil if the file could not be parsed. That of an empty file is not set.
	Root *Node

	file     string
	text     string
	problems Problems
	count    int
}

// Parse reads the one document in data, with aliases and merge keys expanded.
// The file's name is only used in problems.
func Parse(file string, data []byte) *Doc {
	d := &Doc{file: file}
	if len(data) > MaxSize {
		d.problemAt(0, tooLarge)
		return d
	}
	text := Decode(data)
	if line, message := controlCharacter(text); message != "" {
		d.problemAt(line, message)
		return d
	}
	// Bytes of another encoding do no harm in a comment; build finds the others.
	b := builder{doc: d, lossy: !utf8.Valid(data)}
	d.text = strings.ToValidUTF8(text, string(utf8.RuneError))
	root, ok := d.onlyDocument(d.text)
	if !ok {
		return d
	}
	if line, message := pastLimits(root); message != "" {
		d.problemAt(line, message)
		return d
	}
	d.Root = b.build(root, &Node{doc: d, line: root.Line})
	return d
}

// YAML forbids tabs even where they indent nothing.
var idleTabs = regexp.MustCompile(`(?m)^ *\t[ \t]*(#|$)`)

func (d *Doc) onlyDocument(text string) (*yaml.Node, bool) {
	roots, err := yamlsyntax.Documents(text, 2)
	if err != nil && idleTabs.MatchString(text) {
		text = idleTabs.ReplaceAllString(text, "$1")
		roots, err = yamlsyntax.Documents(text, 2)
	}
	switch {
	case err != nil:
		d.problemAt(yamlsyntax.Explain(text, err))
		return nil, false
	case len(roots) == 0:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag, Line: 1}, true
	case len(roots) > 1:
		d.problemAt(roots[1].Line, "a second YAML document starts here; remove the --- above it, or keep one document a file")
	}
	return roots[0], true
}

// Flag returns a command-line value as a node, so that it is read and checked
// as a value in the file is. Its problems name the flag. Empty text is not set.
func (d *Doc) Flag(name, text string) *Node {
	n := &Node{doc: d, key: name, text: text}
	if text != "" {
		n.kind = scalar
	}
	return n
}

// Count returns how many problems have been found so far.
func (d *Doc) Count() int { return d.count }

// Problems returns them in the order of their lines.
func (d *Doc) Problems() Problems {
	problems := slices.Clone(d.problems)
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	if more := d.count - len(problems); more > 0 {
		problems = append(problems, Problem{File: d.file, Message: fmt.Sprintf("%d more problems are not shown; fix these first", more)})
	}
	return problems
}

// Err returns [Doc.Problems] as an error, or nil.
func (d *Doc) Err() error { return d.Problems().Err() }

func (d *Doc) problemAt(line int, message string) {
	d.Add(Problem{File: d.file, Line: line, Message: message})
}

// Add records a problem that has been located already.
func (d *Doc) Add(p Problem) {
	if d.count++; d.count <= maxProblems {
		d.problems = append(d.problems, p)
	}
}

// controlCharacter finds what the library would refuse without naming a line.
func controlCharacter(text string) (line int, message string) {
	for i, r := range text {
		if r == 0 {
			return 1 + strings.Count(text[:i], "\n"), "the file is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8"
		}
		if unicode.IsControl(r) && r != '\n' && r != '\t' || r == 0xfffe || r == 0xffff {
			return 1 + strings.Count(text[:i], "\n"),
				fmt.Sprintf("the line holds the control character %U; remove it, and check that this is a text file", r)
		}
	}
	return 0, ""
}
