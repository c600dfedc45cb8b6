package call

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"gopkg.in/yaml.v3"
)

// jsonPosition starts protojson's errors. It is a place in JSON that the user has not seen.
var jsonPosition = regexp.MustCompile(`^.*?\(line \d+:\d+\): `)

// parseRequest reads YAML, and so JSON too, as a message of the given type.
func parseRequest(text string, message protoreflect.MessageDescriptor) (proto.Message, error) {
	request := dynamicpb.NewMessage(message)
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, fmt.Errorf("the request is neither YAML nor JSON: %w", err)
	}
	if len(document.Content) == 0 {
		return request, nil
	}
	if err := fitMessage(document.Content[0], message); err != nil {
		return nil, err
	}
	var fields any
	if err := document.Decode(&fields); err != nil {
		return nil, fmt.Errorf("reading the request: %w", err)
	}
	asJSON, err := json.Marshal(fields)
	if err == nil {
		err = protojson.Unmarshal(asJSON, request)
	}
	if err != nil {
		return nil, fmt.Errorf("the request is not a valid %s: %s", message.Name(), jsonPosition.ReplaceAllString(err.Error(), ""))
	}
	return request, nil
}

// fitMessage finds the mistakes for which protojson names no fix.
func fitMessage(node *yaml.Node, message protoreflect.MessageDescriptor) error {
	fields := message.Fields()
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("write %s as {field: value, …}; its fields are %s", message.Name(), names(fields))
	}
	for pair := range slices.Chunk(node.Content, 2) {
		key, values := pair[0].Value, pair[1:]
		field := cmp.Or(fields.ByTextName(key), fields.ByJSONName(key))
		switch {
		case field == nil:
			return fmt.Errorf("%s has no field %q; its fields are %s", message.Name(), key, names(fields))
		case pair[1].Tag == "!!null":
			continue
		case field.IsList() && pair[1].Kind != yaml.SequenceNode:
			return fmt.Errorf("%s is a list: put its value in [ ]", key)
		case field.IsMap() && pair[1].Kind != yaml.MappingNode:
			return fmt.Errorf("%s is a map: write it as {key: value, …}", key)
		case field.IsList() || field.IsMap():
			values = pair[1].Content
		}
		for _, value := range values {
			if err := fitValue(value, field); err != nil {
				return err
			}
		}
	}
	return nil
}

func fitValue(node *yaml.Node, field protoreflect.FieldDescriptor) error {
	switch enum := field.Enum(); {
	case field.IsMap() || field.Kind() == protoreflect.StringKind:
		// CSI's maps hold only text, so `replicas: 3` needs no quotes.
		if node.Kind == yaml.ScalarNode {
			node.Tag = "!!str"
		}
	case enum != nil && node.Tag == "!!str" && enum.Values().ByName(protoreflect.Name(node.Value)) == nil:
		return fmt.Errorf("%s cannot be %q; use one of %s", field.Name(), node.Value, names(enum.Values()))
	case field.Message() != nil:
		return fitMessage(node, field.Message())
	}
	return nil
}

// descriptors is a list of methods, fields or enum values.
type descriptors[D protoreflect.Descriptor] interface {
	Len() int
	Get(int) D
}

func names[D protoreflect.Descriptor](list descriptors[D]) string {
	all := make([]string, list.Len())
	for i := range all {
		all[i] = string(list.Get(i).Name())
	}
	return cmp.Or(strings.Join(all, ", "), "none")
}

// printReply prints YAML, in the order of the message's fields, and nothing for an empty reply.
func printReply(w io.Writer, reply proto.Message) error {
	asJSON, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(reply)
	if err != nil {
		return err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(asJSON, &document); err != nil {
		return err
	}
	if len(document.Content[0].Content) == 0 {
		return nil
	}
	dropStyle(&document)
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	return encoder.Encode(&document)
}

// dropStyle makes a node forget the braces and quotes of JSON.
func dropStyle(node *yaml.Node) {
	node.Style = 0
	for _, child := range node.Content {
		dropStyle(child)
	}
}
