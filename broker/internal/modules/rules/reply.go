package rules

import (
	"maps"
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

// segments are the keys and values of one topology.
type segments = map[string]string

// setReply compiles each part that is set. A later rule's value replaces an earlier one's.
func (c *compiler) setReply(v config.ReplyValues) action {
	c.tryReply(v)
	var parts []func(*input, *policy.ReplyEdits)
	if v.MaxVolumesPerNode != nil {
		most := single(c, "setReply.max_volumes_per_node", *v.MaxVolumesPerNode, cel.IntType)
		parts = append(parts, func(in *input, e *policy.ReplyEdits) { e.MaxVolumesPerNode = most(in) })
	}
	if v.Capabilities != nil {
		names := c.texts("setReply.capabilities", *v.Capabilities)
		parts = append(parts, func(in *input, e *policy.ReplyEdits) {
			wanted, has := names(in), in.event.Outcome.GetReply().GetCapabilities()
			e.AddCapabilities, e.RemoveCapabilities = without(wanted, has), without(has, wanted)
		})
	}
	if v.Topology != nil {
		c.need(policy.Fact_TOPOLOGY)
		each := c.topologies(*v.Topology)
		parts = append(parts, func(in *input, e *policy.ReplyEdits) { e.Topology, e.SetSegments = replacement(each(in)), nil })
	}
	if len(v.Segments) > 0 {
		c.need(policy.Fact_TOPOLOGY)
		entries := c.mapping("setReply.segments", config.Map{Literal: v.Segments})
		parts = append(parts, func(in *input, e *policy.ReplyEdits) {
			set := entries(in)
			if e.SetSegments == nil {
				e.SetSegments = segments{}
			}
			maps.Copy(e.SetSegments, set)
		})
	}
	return func(in *input, d *policy.Decision) string {
		if d.EditReply == nil {
			d.EditReply = &policy.ReplyEdits{}
		}
		for _, part := range parts {
			part(in, d.EditReply)
		}
		if d.EditReply.SizeVT() == 0 {
			d.EditReply = nil
			return ""
		}
		return "edits the reply"
	}
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(some, name) })
}

// replacement says "none" as the ABI does, with one topology that has no segments.
func replacement(each []segments) []*policy.Topology {
	if len(each) == 0 {
		return []*policy.Topology{{}}
	}
	return slice.Map(each, func(s segments) *policy.Topology { return &policy.Topology{Segments: s} })
}

func (c *compiler) topologies(v config.Value[[]config.Map]) getter[[]segments] {
	const key = "setReply.accessible_topology"
	if v.CEL != nil {
		want := []*cel.Type{messageType(&csi.Topology{})}
		if c.method.Name == policy.CreateVolume {
			want = []*cel.Type{cel.ListType(want[0]), want[0]}
		}
		return evaluated(c, key, v.CEL, segmentsOf, want...)
	}
	return all(slice.Map(v.Literal, func(item config.Map) getter[segments] { return c.mapping(key, item) }))
}

// segmentsOf reads a topology, or a list of them.
func segmentsOf(v ref.Val) ([]segments, error) {
	if _, isList := v.(traits.Lister); !isList {
		one, err := native[*csi.Topology](v)
		return []segments{one.GetSegments()}, err
	}
	topologies, err := native[[]*csi.Topology](v)
	return slice.Map(topologies, (*csi.Topology).GetSegments), err
}

// tryReply reports at load what the guard would refuse on every call.
func (c *compiler) tryReply(v config.ReplyValues) {
	reply := c.method.NewReply()
	for _, path := range slices.Sorted(maps.Keys(v.Fields)) {
		if field := v.Fields[path]; reply.ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(field)) == nil {
			c.problems = append(c.problems, c.written.Problem("a reply to "+c.method.Name+" has no "+field+"; remove it, or change the rule's methods", "setReply", path))
			return
		}
	}
	sample := &policy.ReplyEdits{SetSegments: sampleMap(config.Map{Literal: v.Segments})}
	if v.Capabilities != nil {
		sample.AddCapabilities = without(sampleList(*v.Capabilities), []string{standIn})
	}
	if v.Topology != nil {
		sample.Topology = replacement(slice.Map(v.Topology.Literal, sampleMap))
	}
	if created, ok := reply.(*csi.CreateVolumeResponse); ok {
		created.Volume = &csi.Volume{}
	}
	body, _ := proto.Marshal(reply) // it holds no text
	if _, refusal := guard.EditReply(c.method, body, sample); refusal != nil {
		c.problems = append(c.problems, c.written.Problem(refusal.Reason(), "setReply"))
	}
}
