package yamldoc

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/csiward/csiward/internal/slice"
)

type kind int

const (
	null kind = iota
	scalar
	list
	mapping
)

// Node is one value and its place in the file. A nil node stands for an absent
// key: it is not set, and its getters return zero values and record nothing.
type Node struct {
	doc    *Doc
	parent *Node
	key    string
	index  int
	// line is that of the value's key, and 0 for a flag.
	line int
	// merged is set for an entry that came from a merge key.
	merged bool

	kind kind
	text string
	// plain is set for a scalar without quotes or a tag.
	plain bool
	// valueLine and valueColumn are where a scalar starts, counting from 1.
	valueLine, valueColumn int

	children []*Node
}

// IsSet reports whether the node is present and has a value other than null.
func (n *Node) IsSet() bool { return n != nil && n.kind != null }

// IsScalar reports whether the node is a single value.
func (n *Node) IsScalar() bool { return n != nil && n.kind == scalar }

// IsList reports whether the node is written as a list.
func (n *Node) IsList() bool { return n != nil && n.kind == list }

// IsMapping reports whether the node is a mapping.
func (n *Node) IsMapping() bool { return n != nil && n.kind == mapping }

// IsEmpty reports whether the node is not set, or is a list or mapping with nothing in it.
func (n *Node) IsEmpty() bool { return n == nil || n.kind != scalar && len(n.children) == 0 }

// IsWord reports whether the node is a spelling of this word.
func (n *Node) IsWord(word string) bool { return n.IsScalar() && Fold(n.text) == Fold(word) }

// Doc returns the document that collects the node's problems.
func (n *Node) Doc() *Doc { return n.doc }

// Key returns the key of a mapping's entry, as it was written.
func (n *Node) Key() string { return n.key }

// Line counts from 1. A flag has 0.
func (n *Node) Line() int { return n.line }

// Where names the node's place for use in a message: "line 3", or the flag.
func (n *Node) Where() string {
	if n.line == 0 {
		return n.key
	}
	return "line " + strconv.Itoa(n.line)
}

// Problem records a mistake at this node. The message should give the cause and
// the fix, with users' text passed through [Quote].
func (n *Node) Problem(format string, args ...any) {
	n.doc.Add(n.Locate(nil, fmt.Sprintf(format, args...)))
}

// Locate returns, without recording it, a problem at the keys and list indexes
// below this node. A path that leaves the file has the line of its last part there.
func (n *Node) Locate(path []string, message string) Problem {
	for len(path) > 0 {
		next := n.step(path[0])
		if next == nil {
			break
		}
		n, path = next, path[1:]
	}
	if n.line == 0 {
		if len(path) > 0 {
			message = extend("", path...) + ": " + message
		}
		return Problem{Key: n.key, Message: message}
	}
	return Problem{File: n.doc.file, Line: n.line, Key: extend(n.path(), path...), Message: message}
}

func (n *Node) step(step string) *Node {
	if child := n.Get(step); child != nil {
		return child
	}
	switch i, err := strconv.Atoi(step); {
	case err == nil && n.kind == list && 0 <= i && i < len(n.children):
		return n.children[i]
	case step == "0" && n.kind != list:
		return n
	}
	return nil
}

func (n *Node) path() string {
	switch {
	case n.parent == nil:
		return ""
	case n.parent.kind == list:
		return n.parent.path() + "[" + strconv.Itoa(n.index) + "]"
	}
	return extend(n.parent.path(), n.key)
}

var simpleKey = regexp.MustCompile(`^[\w-]{1,64}$`)

func extend(path string, keys ...string) string {
	for _, key := range keys {
		switch {
		case !simpleKey.MatchString(key):
			path += "[" + Quote(key) + "]"
		case path == "":
			path = key
		default:
			path += "." + key
		}
	}
	return path
}

// Get returns a mapping's entry in any spelling of its key, or nil. It records nothing.
func (n *Node) Get(key string) *Node {
	if !n.IsMapping() {
		return nil
	}
	if exact := slice.Find(n.children, func(child *Node) bool { return child.key == key }); exact != nil {
		return exact
	}
	folded := Fold(key)
	return slice.Find(n.children, func(child *Node) bool { return Fold(child.key) == folded })
}

// Items returns a list's items. A single value stands for a list of one.
func (n *Node) Items() []*Node {
	switch {
	case !n.IsSet():
		return nil
	case n.kind == list:
		return n.children
	case n.plain && strings.Contains(n.text, ","):
		n.Problem("%s may be one value or several; write [a, b] for several, or [\"a, b\"] for one", Quote(n.text))
		return nil
	}
	return []*Node{n}
}

// Each reads a list's items, and returns those that are good, or nil.
func Each[T any](list *Node, read func(*Node) (T, bool)) (values []T) {
	for _, item := range list.Items() {
		if value, ok := read(item); ok {
			values = append(values, value)
		}
	}
	return values
}

// Entries returns a mapping's entries, for keys that are the user's own.
func (n *Node) Entries() []*Node {
	switch {
	case n.IsMapping():
		return n.children
	case n.IsScalar():
		n.Problem("%s is not a mapping; write key: value, with a space after the colon", Quote(n.text))
	case n.IsList():
		n.Problem("is a list, not a mapping; write key: value without - or [ ]")
	}
	return nil
}

// Fields returns a mapping's entries under the valid keys' own spelling, and
// records every other key as a problem.
func (n *Node) Fields(valid ...string) map[string]*Node {
	fields, unknown := n.Split(valid...)
	for _, entry := range unknown {
		entry.UnknownKey(valid)
	}
	return fields
}

// UnknownKey records that an entry's key is none of the valid ones.
func (n *Node) UnknownKey(valid []string) { n.Problem("%s", Unknown("unknown key", n.key, valid)) }

// Split is [Node.Fields] that leaves the other keys to the caller.
func (n *Node) Split(valid ...string) (fields map[string]*Node, unknown []*Node) {
	fields = map[string]*Node{}
	for _, entry := range n.Entries() {
		switch key, known := find(entry.key, valid); {
		case !known:
			unknown = append(unknown, entry)
		case fields[key] == nil:
			fields[key] = entry
		case !entry.merged:
			entry.Problem("%s", setTwice(fields[key].line))
		}
	}
	return fields, unknown
}
