package yamledit

import (
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"
)

// oldBool is what Kubernetes, which reads YAML 1.1, takes for a boolean.
var oldBool = regexp.MustCompile(`^(?i:y|n|yes|no|on|off)$`)

// isOldBool reports whether the node was written as such a word, without quotes.
func (n *Node) isOldBool() bool {
	return n.origin != nil && n.origin.asRead != nil && n.origin.asRead.Style == 0 && n.origin.Value == n.Value && oldBool.MatchString(n.Value)
}

// blockText writes a node in block style, without a final line break. All
// lines but the first start with margin.
func blockText(n *Node, margin string) (string, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(encodable(n)); err != nil {
		return "", err
	}
	if err := encoder.Close(); err != nil {
		return "", err
	}
	lines := strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
	for i := 1; i < len(lines); i++ {
		if lines[i] != "" {
			lines[i] = margin + lines[i]
		}
	}
	return strings.Join(lines, "\n"), nil
}

func encodable(n *Node) *yaml.Node {
	y := &yaml.Node{Kind: yaml.SequenceNode}
	switch n.Kind {
	case Scalar:
		y = scalar(n)
	case Mapping:
		y.Kind = yaml.MappingNode
	}
	if n.origin != nil && n.origin.aliasOf == nil {
		copyComments(y, n.origin.asRead)
	}
	for _, child := range n.Children {
		if n.Kind == Mapping {
			key := scalar(String(child.Key))
			if child.origin != nil {
				copyComments(key, child.origin.keyAsRead)
			}
			y.Content = append(y.Content, key)
		}
		y.Content = append(y.Content, encodable(child))
	}
	return y
}

func copyComments(to, from *yaml.Node) {
	if from != nil {
		to.HeadComment, to.LineComment, to.FootComment = from.HeadComment, from.LineComment, from.FootComment
	}
}

func scalar(n *Node) *yaml.Node {
	y := &yaml.Node{Kind: yaml.ScalarNode, Tag: n.tag, Value: n.Value}
	multiline := strings.Contains(n.Value, "\n")
	switch {
	case n.tag != stringTag || n.isOldBool():
	case oldBool.MatchString(n.Value), n.Value == "<<", strings.IndexAny(n.Value, "0123456789") == 0 && strings.Contains(n.Value, ":"):
		y.Style = yaml.DoubleQuotedStyle
	// yaml.v3 misindents a block that starts with space, and one that ends in
	// empty lines would swallow those that follow it.
	case multiline && (strings.TrimLeft(n.Value, " \t\n") != n.Value || strings.HasSuffix(n.Value, "\n\n")), strings.ContainsAny(n.Value, "\u0085\u2028\u2029"):
		y.Style = yaml.DoubleQuotedStyle
	case multiline:
		y.Style = yaml.LiteralStyle
	}
	return y
}
