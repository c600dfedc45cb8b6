package call

import (
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

func withUnknown[M proto.Message](m M) M {
	m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	return m
}

func TestATopologyEditKeepsAllElse(t *testing.T) {
	topology := func(zone string) *csi.Topology {
		return withUnknown(&csi.Topology{Segments: map[string]string{"zone": zone, "the driver's own": ""}})
	}
	for name, reply := range map[string]func(zone string) proto.Message{
		policy.NodeGetInfo: func(zone string) proto.Message {
			return withUnknown(&csi.NodeGetInfoResponse{NodeId: "n", MaxVolumesPerNode: 3, AccessibleTopology: topology(zone)})
		},
		policy.CreateVolume: func(zone string) proto.Message {
			return withUnknown(&csi.CreateVolumeResponse{Volume: withUnknown(&csi.Volume{VolumeId: "v", AccessibleTopology: []*csi.Topology{topology(zone)}})})
		},
	} {
		for _, e := range []*policy.ReplyEdits{
			{SetSegments: map[string]string{"zone": "b"}},
			{Topology: []*policy.Topology{{Segments: topology("b").GetSegments()}}},
		} {
			got := method.Find(name).NewReply()
			body, err := EditReply(method.Find(name), encode(reply("a")), e)
			if err != nil || proto.Unmarshal(body, got) != nil || !proto.Equal(got, reply("b")) {
				t.Errorf("%s with %+v: got %v, %v", name, e, got, err)
			}
		}
	}
}

func TestTopologyEditsThatDoNotFit(t *testing.T) {
	zone := map[string]string{"zone": "a"}
	for _, test := range []struct {
		method string
		edits  *policy.ReplyEdits
		want   string
	}{
		{policy.NodeGetInfo, &policy.ReplyEdits{Topology: []*policy.Topology{{Segments: zone}, {Segments: zone}}}, "one topology"},
		{policy.NodeGetInfo, &policy.ReplyEdits{SetSegments: map[string]string{"a b": "c"}}, "a topology key"},
		{policy.NodeGetInfo, &policy.ReplyEdits{SetSegments: map[string]string{"zone": "\xff"}}, "a topology value"},
		{policy.CreateVolume, &policy.ReplyEdits{SetSegments: zone}, "has no volume"},
		{policy.DeleteVolume, &policy.ReplyEdits{SetSegments: zone}, "has no topology"},
	} {
		if _, err := EditReply(method.Find(test.method), nil, test.edits); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s with %+v: got %v, want %q", test.method, test.edits, err, test.want)
		}
	}
}
