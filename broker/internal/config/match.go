package config

import (
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/csiward/csiward/broker/internal/config/wildcard"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

// expanded is a list of words that may hold *, read as the valid words that they
// match. For one that matches none, hint may know better than the nearest word.
func expanded(noun string, valid []string, hint func(pattern string) string) value[[]string] {
	s := schema{AnyOf: []schema{enumSchema(valid), {Type: []string{"string"}, Pattern: `\*`}}}
	item := value[[]string]{s, func(n *yamldoc.Node) ([]string, bool) {
		text, ok := n.Text()
		if !ok {
			return nil, false
		}
		words := matching(text, valid)
		switch {
		case len(words) > 0:
			return words, true
		case hint(text) != "":
			n.Problem("%s %s", yamldoc.Quote(text), hint(text))
		case strings.Contains(text, "*"):
			n.Problem("%s", yamldoc.Unknown("no "+noun+" matches", text, valid))
		default:
			n.Problem("%s", yamldoc.Unknown("unknown "+noun, text, valid))
		}
		return nil, false
	}}
	return convert(listOf(item), func(lists [][]string) []string { return slice.Distinct(slices.Concat(lists...)) })
}

func matching(pattern string, words []string) []string {
	pattern = yamldoc.Fold(pattern)
	return slice.Filter(words, func(word string) bool { return wildcard.Match(pattern, yamldoc.Fold(word)) })
}

func methods() value[[]string] { return expanded("method", method.Names(), methodHint) }

func methodHint(pattern string) string {
	streams := slice.Map(csi.SnapshotMetadata_ServiceDesc.Streams, func(s grpc.StreamDesc) string { return s.StreamName })
	if len(matching(pattern, streams)) > 0 {
		return "is a stream, and streams have no events: they always pass unchanged; remove it"
	}
	if m := method.Find("/" + strings.TrimPrefix(pattern, "/")); m != nil {
		return "is a gRPC path; write " + m.Name
	}
	return ""
}

func accessModes() value[[]policy.AccessMode] {
	var valid []string
	for mode := policy.AccessMode_SINGLE_NODE_WRITER; policy.AccessMode_name[int32(mode)] != ""; mode++ {
		valid = append(valid, mode.String())
	}
	return convert(expanded("access mode", valid, accessModeHint), func(words []string) []policy.AccessMode {
		return slice.Map(words, func(word string) policy.AccessMode { return policy.AccessMode(policy.AccessMode_value[word]) })
	})
}

// accessModeHint does not translate, since what a Kubernetes mode becomes
// depends on the driver's capabilities.
func accessModeHint(pattern string) string {
	const cause = "is Kubernetes' name, and calls carry CSI's; write "
	switch yamldoc.Fold(pattern) {
	case "readonlymany", "rox":
		return cause + "MULTI_NODE_READER_ONLY"
	case "readwritemany", "rwx":
		return cause + "MULTI_NODE_MULTI_WRITER"
	case "readwriteonce", "rwo":
		return cause + "SINGLE_NODE_WRITER, or SINGLE_NODE_MULTI_WRITER for a driver with that capability"
	case "readwriteoncepod", "rwop":
		return cause + "SINGLE_NODE_SINGLE_WRITER, or SINGLE_NODE_WRITER for a driver without the SINGLE_NODE_MULTI_WRITER capability"
	}
	return ""
}

// patterns is a mapping of the driver's own keys, whose letter case counts, to values.
func patterns() value[map[string][]string] {
	values := listOf(text())
	each := values.schema
	each.MinItems = 1
	return mapOf(value[[]string]{each, func(entry *yamldoc.Node) ([]string, bool) {
		switch {
		case strings.Contains(entry.Key(), "*"):
			entry.Problem("* is a wildcard only in values; write the key out")
		case entry.IsEmpty():
			entry.Problem("has no value; write key: value, with \"*\" for any value or \"\" for an empty one")
		default:
			return values.read(entry)
		}
		return nil, false
	}})
}
