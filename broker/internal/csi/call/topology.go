package call

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// Topology returns where an OK reply says that its node or volume is.
func Topology(m *method.Method, body []byte) []*policy.Topology {
	reply := m.NewReply()
	if proto.Unmarshal(body, reply) != nil {
		return nil
	}
	var all []*policy.Topology
	for _, t := range topologyOf(reply) {
		all = append(all, &policy.Topology{Segments: t.GetSegments()})
	}
	return all
}

func topologyOf(reply proto.Message) []*csi.Topology {
	if node, ok := reply.(*csi.NodeGetInfoResponse); ok && node.GetAccessibleTopology() != nil {
		return []*csi.Topology{node.GetAccessibleTopology()}
	}
	created, _ := reply.(*csi.CreateVolumeResponse)
	return created.GetVolume().GetAccessibleTopology()
}

func editTopology(m *method.Method, reply proto.Message, e *policy.ReplyEdits) error {
	edited, err := editedTopology(topologyOf(reply), e)
	if err != nil {
		return err
	}
	switch r := reply.(type) {
	case *csi.NodeGetInfoResponse:
		if len(edited) > 1 {
			return errors.New("a node has one topology, not several")
		}
		if r.AccessibleTopology = nil; len(edited) == 1 {
			r.AccessibleTopology = edited[0]
		}
	case *csi.CreateVolumeResponse:
		if r.GetVolume() == nil {
			return errors.New("the driver's reply has no volume")
		}
		r.Volume.AccessibleTopology = edited
	default:
		return fmt.Errorf("a reply to %s has no topology that may be set", m.Name)
	}
	return nil
}

func editedTopology(own []*csi.Topology, e *policy.ReplyEdits) ([]*csi.Topology, error) {
	count := len(e.Topology)
	if count == 0 {
		count = max(len(own), 1)
	}
	var edited []*csi.Topology
	for i := range count {
		t := &csi.Topology{}
		if i < len(own) {
			t = proto.CloneOf(own[i]) // with its unknown fields
		}
		if len(e.Topology) > 0 {
			t.Segments = e.Topology[i].GetSegments()
		}
		t.Segments = overlay(t.GetSegments(), e.SetSegments)
		for _, key := range slices.Sorted(maps.Keys(t.GetSegments())) {
			if err := checkSegment(own, key, t.GetSegments()[key]); err != nil {
				return nil, err
			}
		}
		if len(t.GetSegments()) > 0 {
			edited = append(edited, t)
		}
	}
	return edited, nil
}

// checkSegment refuses a segment that cannot be a label: kubelet would fail to
// register the driver, or the provisioner to make the PV. The driver's own pass.
func checkSegment(own []*csi.Topology, key, value string) error {
	for _, t := range own {
		if had, ok := t.GetSegments()[key]; ok && had == value {
			return nil
		}
	}
	if len(validation.IsQualifiedName(key)) > 0 {
		return errors.New("a topology key must be a label's name, such as example.com/zone")
	}
	if value == "" || len(validation.IsValidLabelValue(value)) > 0 {
		return errors.New("a topology value must be 1 to 63 letters, digits, dots, _ and -, with a letter or a digit at each end")
	}
	return nil
}
