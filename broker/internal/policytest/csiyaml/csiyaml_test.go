package csiyaml_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
)

func fill(t *testing.T, m proto.Message, text string) proto.Message {
	t.Helper()
	doc := yamldoc.Parse("test", []byte(text))
	if csiyaml.Fill(m, doc.Root); doc.Err() != nil {
		t.Fatal(doc.Err())
	}
	return m
}

func TestFillAgreesWithProtobufsJSON(t *testing.T) {
	for _, row := range []struct {
		message    proto.Message
		yaml, json string
	}{
		{
			method.Find("CreateVolume").NewRequest(),
			"{accessType: block, accessMode: multi-node-reader-only, capacityRange: {requiredBytes: 8589934592}, parameters: {iops: 0300, fast: no}}",
			`{"volumeCapabilities": [{"block": {}, "accessMode": {"mode": 3}}], "capacityRange": {"requiredBytes": 8589934592}, "parameters": {"iops": "0300", "fast": "no"}}`,
		},
		{
			csiyaml.Request(method.Find("NodeStageVolume"), nil),
			"{stagingPath: /s, volumeId: null, mountFlags: ro}",
			`{"stagingTargetPath": "/s", "volumeCapability": {"mount": {"mountFlags": ["ro"]}, "accessMode": {"mode": 1}}}`,
		},
		{method.Find("GetCapacity").NewReply(), "maximumVolumeSize: 5", `{"maximumVolumeSize": 5}`},
		{method.Find("CreateSnapshot").NewReply(), "snapshot: {creationTime: 2026-01-31T08:00:00Z}", `{"snapshot": {"creationTime": "2026-01-31T08:00:00Z"}}`},
		{
			method.Find("GetPluginCapabilities").NewReply(), "capabilities: [CONTROLLER_SERVICE, online]",
			`{"capabilities": [{"service": {"type": "CONTROLLER_SERVICE"}}, {"volumeExpansion": {"type": "ONLINE"}}]}`,
		},
	} {
		want := row.message.ProtoReflect().New().Interface()
		if err := protojson.Unmarshal([]byte(row.json), want); err != nil {
			t.Fatal(err)
		}
		if got := fill(t, row.message, row.yaml); !proto.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", row.yaml, got, want)
		}
	}
}

func TestTimeTakesTheUsualFormsButNeedsAZone(t *testing.T) {
	for text, valid := range map[string]bool{
		"2026-01-31T08:00:00Z": true, "2026-01-31 08:00:00z": true, "2026-01-31t09:00:00.000+0100": true, "2026-01-31 03:00:00 -05:00": true,
		"2026-01-31T08:00:00": false, "2026-01-31": false, "31/01/2026 08:00:00Z": false,
	} {
		doc := yamldoc.Parse("test", []byte(text))
		if got, _ := csiyaml.Time(doc.Root); (doc.Err() == nil) != valid || valid && got.Unix() != 1769846400 {
			t.Errorf("%s: got %s, %v", text, got, doc.Err())
		}
	}
}

// Request copies fields by name, and Fill takes every map for one of strings.
func TestTheSpecIsAsRegularAsAssumed(t *testing.T) {
	var check func(m protoreflect.MessageDescriptor)
	check = func(m protoreflect.MessageDescriptor) {
		for i := range m.Fields().Len() {
			switch field := m.Fields().Get(i); {
			case field.IsMap() && field.MapValue().Kind() != protoreflect.StringKind, field.Kind() == protoreflect.BytesKind:
				t.Errorf("%s cannot be written", field.FullName())
			case field.Message() != nil:
				check(field.Message())
			}
		}
	}
	for _, m := range method.All() {
		check(m.NewRequest().ProtoReflect().Descriptor())
		check(m.NewReply().ProtoReflect().Descriptor())
		if m.Opposite != nil {
			request := csiyaml.Request(m, nil)
			if back := csiyaml.Request(m, csiyaml.Request(m.Opposite, request)); !proto.Equal(back, request) {
				t.Errorf("%s and its opposite name different things: %v", m.Name, back)
			}
		}
	}
}

func TestDiffNamesEachFieldAndHidesSecrets(t *testing.T) {
	const base = "{secrets: {key: hunter2}, volumeContext: {a: b}}"
	for change, want := range map[string][]csiyaml.Change{
		"{}":                                  nil,
		"readonly: true":                      {{"readonly", "(not set)", "true"}},
		`mountFlags: [ro, "a,b"]`:             {{"mountFlags", "(not set)", `[ro, "a,b"]`}},
		"accessMode: SINGLE_NODE_READER_ONLY": {{"accessMode", "SINGLE_NODE_WRITER", "SINGLE_NODE_READER_ONLY"}},
		`volumeContext: {a: null, c: ""}`:     {{"volumeContext[a]", "b", "(not set)"}, {"volumeContext[c]", "(not set)", `""`}},
		"accessType: block":                   {{"volumeCapability.block", "(not set)", "{}"}, {"volumeCapability.mount", "{}", "(not set)"}},
		"secrets: {key: other}":               {{"a secret's value", "(hidden)", "(another)"}},
	} {
		before := fill(t, csiyaml.Request(method.Find("NodePublishVolume"), nil), base)
		if d := cmp.Diff(want, csiyaml.Diff(before, fill(t, proto.Clone(before), change))); d != "" {
			t.Errorf("%s: %s", change, d)
		}
	}
}
