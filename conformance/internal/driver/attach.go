package driver

import (
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/cue"
)

func (d *driver) ControllerPublishVolume(_ context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	switch {
	case req.GetNodeId() == "":
		return nil, missing("node_id")
	case req.GetVolumeCapability() == nil:
		return nil, missing("volume_capability")
	case req.GetReadonly() && !d.has(csi.ControllerServiceCapability_RPC_PUBLISH_READONLY):
		return nil, status.Error(codes.InvalidArgument, "readonly needs PUBLISH_READONLY")
	}
	id, nodeID := req.GetVolumeId(), req.GetNodeId()
	shared := strings.HasPrefix(req.GetVolumeCapability().GetAccessMode().GetMode().String(), "MULTI_NODE")
	reply := &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"node": nodeID}}
	return reply, d.updateVolume(id, func(state *backend.State, volume *backend.Volume) error {
		node, known := state.Nodes[nodeID]
		old, attached := volume.Attachments[nodeID]
		switch {
		case !known:
			return notFound("node", nodeID)
		case attached && old.Readonly != req.GetReadonly():
			return status.Errorf(codes.AlreadyExists, "volume %q is attached with readonly=%t", id, old.Readonly)
		case attached:
			return nil
		case !shared && len(volume.Attachments) > 0:
			return status.Errorf(codes.FailedPrecondition, "volume %q is in use by %v", id, attachedNodes(volume))
		case node.Slots > 0 && len(volumesOn(state, nodeID)) >= node.Slots:
			return status.Errorf(codes.ResourceExhausted, "node %q has no free slot", nodeID)
		}
		volume.Attachments[nodeID] = backend.Attachment{Readonly: req.GetReadonly()}
		return nil
	})
}

func (d *driver) ControllerUnpublishVolume(ctx context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if req.GetVolumeId() == "" {
		return nil, missing("volume_id")
	}
	return &csi.ControllerUnpublishVolumeResponse{}, d.backend.Update(func(state *backend.State) error {
		volume, ok := state.Volumes[req.GetVolumeId()]
		switch {
		case !ok, callOf(ctx).cued(cue.SkipWork) != nil:
		case req.GetNodeId() == "":
			clear(volume.Attachments)
		default:
			delete(volume.Attachments, req.GetNodeId())
		}
		return nil
	})
}

func (d *driver) ControllerGetNodeInfo(_ context.Context, req *csi.ControllerGetNodeInfoRequest) (*csi.ControllerGetNodeInfoResponse, error) {
	if req.GetNodeId() == "" {
		return nil, missing("node_id")
	}
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	if _, known := state.Nodes[req.GetNodeId()]; !known {
		return nil, notFound("node", req.GetNodeId())
	}
	reply := &csi.ControllerGetNodeInfoResponse{MaxVolumesPerNode: d.options.maxVolumes, AccessibleTopology: topology()}
	for _, id := range volumesOn(state, req.GetNodeId()) {
		reply.PublishedVolumes = append(reply.PublishedVolumes, &csi.ControllerGetNodeInfoResponse_PublishedVolume{VolumeId: id})
	}
	return reply, nil
}

func volumesOn(state *backend.State, nodeID string) []string {
	var ids []string
	for id, volume := range state.Volumes {
		if _, attached := volume.Attachments[nodeID]; attached {
			ids = append(ids, id)
		}
	}
	return ids
}
