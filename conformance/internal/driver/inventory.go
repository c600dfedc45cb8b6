package driver

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (d *driver) ListVolumes(_ context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	if err := d.require(csi.ControllerServiceCapability_RPC_LIST_VOLUMES); err != nil {
		return nil, err
	}
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	ids, next, err := page(d, state.Volumes, req)
	reply := &csi.ListVolumesResponse{NextToken: next}
	for _, id := range ids {
		entry := &csi.ListVolumesResponse_Entry{Volume: describeVolume(id, state.Volumes[id])}
		if d.has(csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES) {
			entry.Status = &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: attachedNodes(state.Volumes[id])}
		}
		reply.Entries = append(reply.Entries, entry)
	}
	return reply, err
}

func (d *driver) ControllerGetVolume(_ context.Context, req *csi.ControllerGetVolumeRequest) (*csi.ControllerGetVolumeResponse, error) {
	if err := d.require(csi.ControllerServiceCapability_RPC_GET_VOLUME); err != nil {
		return nil, err
	}
	volume, err := d.volume(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeResponse{
		Volume: describeVolume(req.GetVolumeId(), volume),
		Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: attachedNodes(volume)},
	}, nil
}

func (d *driver) GetCapacity(context.Context, *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	free := int64(totalCapacity)
	for _, volume := range state.Volumes {
		free -= volume.CapacityBytes
	}
	return &csi.GetCapacityResponse{AvailableCapacity: max(free, 0)}, nil
}

func (d *driver) ControllerGetVolumeHealth(_ context.Context, req *csi.ControllerGetVolumeHealthRequest) (*csi.ControllerGetVolumeHealthResponse, error) {
	if _, err := d.volume(req.GetVolumeId()); err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: d.health(req.GetVolumeId())}, nil
}

func (d *driver) ControllerListVolumeHealth(_ context.Context, req *csi.ControllerListVolumeHealthRequest) (*csi.ControllerListVolumeHealthResponse, error) {
	state, err := d.backend.Read()
	if err != nil {
		return nil, err
	}
	ids, next, err := page(d, state.Volumes, req)
	reply := &csi.ControllerListVolumeHealthResponse{NextToken: next}
	for _, id := range ids {
		if health := d.health(id); len(health.GetHealthStatuses()) > 0 {
			reply.Entries = append(reply.Entries, health)
		}
	}
	return reply, err
}

func (d *driver) health(id string) *csi.VolumeHealth {
	health := &csi.VolumeHealth{VolumeId: id}
	if _, err := os.Stat(d.backend.Image(id)); err != nil {
		health.HealthStatuses = []*csi.VolumeHealth_VolumeHealthEntry{
			{Status: csi.VolumeHealthErrorType_DATA_LOSS, Reason: "ImageMissing", Message: err.Error()},
		}
	}
	return health
}

type listRequest interface {
	GetMaxEntries() int32
	GetStartingToken() string
}

// page returns the IDs of one page. Its tokens are good only at the instance that gave them, as with many drivers.
func page[V any](d *driver, all map[string]V, req listRequest) (ids []string, next string, err error) {
	prefix := d.options.instance + ":"
	first, own := strings.CutPrefix(req.GetStartingToken(), prefix)
	switch {
	case req.GetMaxEntries() < 0:
		return nil, "", status.Error(codes.InvalidArgument, "max_entries cannot be negative")
	case req.GetStartingToken() != "" && !own:
		return nil, "", status.Errorf(codes.Aborted, "starting_token %q is not from this instance", req.GetStartingToken())
	}
	ids = slices.Sorted(maps.Keys(all))
	start, _ := slices.BinarySearch(ids, first)
	ids = ids[start:]
	if n := int(req.GetMaxEntries()); n > 0 && n < len(ids) {
		return ids[:n], prefix + ids[n], nil
	}
	return ids, "", nil
}
