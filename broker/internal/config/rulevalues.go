package config

import (
	"regexp"
	"strings"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
)

// Expression is CEL, as it was written.
type Expression struct {
	Text string
	node *yamldoc.Node
}

// Problem locates a mistake at the character of Text that has this index.
func (e *Expression) Problem(index int, message string) Problem {
	return e.node.LocateText(index, message)
}

// Value is a value of a rule: Literal, unless CEL is set.
type Value[T any] struct {
	Literal T
	CEL     *Expression
}

// List holds texts. The whole may be an expression, and so may each text.
type List = Value[[]Value[string]]

// Map is as [List], with a key for each text.
type Map = Value[map[string]Value[string]]

// ReplyValues are the parts of a reply that a rule sets. What is nil is not set.
type ReplyValues struct {
	// Fields has, for each path as it was written, the field of the reply with which it starts.
	Fields            map[string]string
	MaxVolumesPerNode *Value[int64]
	Capabilities      *List
	// Topology has the segments of each topology that replaces the reply's.
	Topology *Value[[]Map]
	// Segments are set in each topology.
	Segments map[string]Value[string]
}

const celKey = "cel"

// orCEL is v, or {cel: EXPRESSION}.
func orCEL[T any](v value[T]) value[Value[T]] {
	isCEL := schema{Type: []string{"object"}, Required: []string{celKey}}
	cel := objectSchema([]key{{name: celKey, help: "A CEL expression that gives the value.", schema: text().schema}})
	return value[Value[T]]{schema{If: &isCEL, Then: &cel, Else: &v.schema}, func(n *yamldoc.Node) (Value[T], bool) {
		source := n.Get(celKey)
		if source == nil {
			literal, ok := v.read(n)
			return Value[T]{Literal: literal}, ok
		}
		if len(n.Entries()) > 1 {
			source.Problem("stands beside other keys; write {cel: EXPRESSION} as a whole value, with the expression in quotes")
			return Value[T]{}, false
		}
		text, ok := source.Text()
		return Value[T]{CEL: &Expression{text, source}}, ok
	}}
}

// condition is always an expression, with or without {cel: }.
func condition() value[*Expression] {
	v := orCEL(text())
	return value[*Expression]{v.schema, func(n *yamldoc.Node) (*Expression, bool) {
		read, ok := v.read(n)
		if read.CEL == nil {
			return &Expression{read.Literal, n}, ok
		}
		return read.CEL, ok
	}}
}

func textList() value[List] { return orCEL(listOf(orCEL(text()))) }

func textMap() value[Map] { return orCEL(mapOf(orCEL(text()))) }

// segmentPattern matches the path of one segment, whose key may hold dots.
const segmentPattern = `^(volume\.)?accessible_topology\.segments(?:\.(.+)|\[["'](.+)["']\])$`

var segmentPath = regexp.MustCompile(segmentPattern)

func (r reader) replyKeys(v *ReplyValues) []key {
	one := func(segments Map) []Map { return []Map{segments} }
	topology := object(r, func(segments *Map) []key {
		return []key{declare("segments", segments, textMap(), "It has the topology's keys and values.").require()}
	})
	segments := convert(textMap(), func(m Map) *Value[[]Map] { return &Value[[]Map]{Literal: one(m)} })
	return []key{
		declare("max_volumes_per_node", &v.MaxVolumesPerNode, pointer(orCEL(positive())), "Of NodeGetInfo."),
		declare("capabilities", &v.Capabilities, pointer(textList()), "Of a capability call: all that it has, by the spec's names."),
		declare("accessible_topology", &v.Topology, pointer(orCEL(convert(topology, one))), "Of NodeGetInfo."),
		declare("accessible_topology.segments", &v.Topology, segments, "Of NodeGetInfo: all segments. Add .KEY to set one."),
		declare("volume.accessible_topology", &v.Topology, pointer(orCEL(listOf(topology))), "Of CreateVolume. Add .segments.KEY to set one segment in each."),
	}
}

func (r reader) replyValues() value[*ReplyValues] {
	segment := orCEL(text())
	s := objectSchema(r.replyKeys(&ReplyValues{}))
	s.PatternProperties = map[string]schema{segmentPattern: segment.schema}
	return value[*ReplyValues]{s, func(n *yamldoc.Node) (*ReplyValues, bool) {
		v := &ReplyValues{Fields: map[string]string{}, Segments: map[string]Value[string]{}}
		found := readKeys(n, r.replyKeys(v), func(entry *yamldoc.Node, valid []string) {
			parts := segmentPath.FindStringSubmatch(entry.Key())
			if parts == nil {
				entry.Problem("%s", yamldoc.Unknown("a rule sets only topology, capabilities and max_volumes_per_node, and not", entry.Key(), valid))
				return
			}
			v.Fields[entry.Key()], _, _ = strings.Cut(entry.Key(), ".")
			v.Segments[parts[2]+parts[3]], _ = segment.read(entry)
		})
		for path, entry := range found {
			if v.Fields[path], _, _ = strings.Cut(path, "."); !entry.IsSet() {
				entry.Problem("has no value; give it one, or remove it")
			}
		}
		if both := found.set("accessible_topology", "accessible_topology.segments"); len(both) > 1 {
			found[both[1]].Problem("stands beside %s; keep one of them", both[0])
		}
		return v, true
	}}
}
