package yamledit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// jsonReader builds the tree of valid JSON, some of whose escapes yaml.v3 refuses.
type jsonReader struct {
	text    string
	decoder *json.Decoder
}

func parseJSON(text string) (*Node, error) {
	if !json.Valid([]byte(text)) {
		return nil, json.Unmarshal([]byte(text), new(json.RawMessage))
	}
	r := jsonReader{text, json.NewDecoder(strings.NewReader(text))}
	r.decoder.UseNumber()
	return r.node(0)
}

func (r jsonReader) offset() int { return int(r.decoder.InputOffset()) }

func (r jsonReader) node(depth int) (*Node, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	n := &Node{}
	n.start = len(r.text) - len(strings.TrimLeft(r.text[r.offset():], " \t\r\n,:"))
	n.lead, n.gap = n.start, n.start
	token, err := r.decoder.Token()
	switch token := token.(type) {
	case json.Delim:
		err = r.children(n, token == '{', depth)
	case string:
		n.Value, n.tag = token, stringTag
	case bool:
		n.Value, n.tag = strconv.FormatBool(token), "!!bool"
	case json.Number:
		n.Value, n.tag = token.String(), "!!int"
		if strings.ContainsAny(n.Value, ".eE") {
			n.tag = "!!float"
		}
	default:
		n.Value, n.tag = "null", nullTag
	}
	n.end = r.offset()
	return n, err
}

func (r jsonReader) children(n *Node, keyed bool, depth int) error {
	n.Kind, n.flow = List, true
	if keyed {
		n.Kind = Mapping
	}
	for r.decoder.More() {
		child, err := r.node(depth + 1)
		if key := child; err == nil && keyed {
			if child, err = r.node(depth + 1); err == nil {
				child.Key, child.lead, child.gap = key.Value, key.start, key.end+strings.IndexByte(r.text[key.end:], ':')+1
			}
		}
		if err != nil {
			return err
		}
		n.Children = append(n.Children, child)
	}
	_, err := r.decoder.Token()
	return err
}

// flowText writes a node on one line, as JSON that is also YAML.
func flowText(n *Node) string {
	parts := make([]string, len(n.Children))
	for i, child := range n.Children {
		if parts[i] = flowText(child); n.Kind == Mapping {
			parts[i] = quoted(child.Key) + ": " + parts[i]
		}
	}
	switch {
	case n.Kind == Mapping:
		return "{" + strings.Join(parts, ", ") + "}"
	case n.Kind == List:
		return "[" + strings.Join(parts, ", ") + "]"
	case n.IsNull():
		return "null"
	case n.tag == stringTag && !n.isOldBool():
		return quoted(n.Value)
	default:
		return n.Value
	}
}

// indented spreads JSON over lines, of which all but the first start with margin.
func indented(text, margin, step string) string {
	var out bytes.Buffer
	if step == "" || json.Indent(&out, []byte(text), margin, step) != nil {
		return text
	}
	return out.String()
}

func quoted(text string) string {
	var out strings.Builder
	out.WriteByte('"')
	for _, c := range text {
		switch {
		case c == '"' || c == '\\':
			out.WriteString(`\` + string(c))
		case c == '\n':
			out.WriteString(`\n`)
		case c <= 0xffff && !strconv.IsPrint(c):
			fmt.Fprintf(&out, `\u%04x`, c)
		default:
			out.WriteRune(c)
		}
	}
	return out.String() + `"`
}
