package contain

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/csiward/csiward/plugins/policy"
)

// Encode returns an event's bytes. Protobuf strings are UTF-8, and a strict
// guest refuses a whole event over one that is not, so invalid bytes are replaced.
func Encode(e *policy.Event) ([]byte, error) {
	valid := true
	eachRawText(e, func(text *string) { valid = valid && utf8.ValidString(*text) })
	if !valid {
		e = e.CloneVT()
		eachRawText(e, func(text *string) { *text = strings.ToValidUTF8(*text, string(utf8.RuneError)) })
	}
	encoded, err := e.MarshalVT()
	if err != nil {
		return nil, fmt.Errorf("encoding the event: %w", err)
	}
	return encoded, nil
}

// eachRawText visits the texts that no protobuf decoder has checked before:
// those of a gRPC status and of the mount table.
func eachRawText(e *policy.Event, visit func(*string)) {
	if outcome := e.GetOutcome(); outcome != nil {
		visit(&outcome.Message)
		for _, node := range outcome.GetNodes() {
			visit(&node.Message)
		}
	}
	for _, mount := range []*policy.Mount{e.GetFacts().GetTarget(), e.GetFacts().GetStaging()} {
		if mount == nil {
			continue
		}
		visit(&mount.MountPoint)
		visit(&mount.FsType)
		for _, options := range [][]string{mount.GetOptions(), mount.GetSuperOptions()} {
			for i := range options {
				visit(&options[i])
			}
		}
	}
}
