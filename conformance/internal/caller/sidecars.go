package caller

import (
	"context"
	"maps"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type attachment struct{ volumeID, nodeID string }

// Attacher attaches volumes, and keeps the cluster's record of them. It is safe for concurrent use.
type Attacher struct {
	// Lists reports whether it found the capabilities that Reconcile needs.
	Lists bool

	controller csi.ControllerClient
	mu         sync.Mutex
	attached   map[attachment]Volume
}

// NewAttacher reads the capabilities, once, as the real one does.
func NewAttacher(ctx context.Context, conn grpc.ClientConnInterface) (*Attacher, error) {
	a := &Attacher{controller: csi.NewControllerClient(conn), attached: map[attachment]Volume{}}
	reply, err := a.controller.ControllerGetCapabilities(ctx, &csi.ControllerGetCapabilitiesRequest{})
	has := map[csi.ControllerServiceCapability_RPC_Type]bool{}
	for _, capability := range reply.GetCapabilities() {
		has[capability.GetRpc().GetType()] = true
	}
	a.Lists = has[csi.ControllerServiceCapability_RPC_LIST_VOLUMES] && has[csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES]
	return a, err
}

// Attach sends one attach.
func (a *Attacher) Attach(ctx context.Context, volume Volume, nodeID string) error {
	_, err := a.controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: volume.ID, NodeId: nodeID, VolumeCapability: volume.Capability(), VolumeContext: volume.Context, Secrets: volume.Secrets,
	})
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.attached[attachment{volume.ID, nodeID}] = volume
	}
	return err
}

// Detach sends one detach. Only OK ends an attachment; the real attacher repeats any error for ever.
func (a *Attacher) Detach(ctx context.Context, volume Volume, nodeID string) error {
	_, err := a.controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: volume.ID, NodeId: nodeID, Secrets: volume.Secrets})
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.attached, attachment{volume.ID, nodeID})
	}
	return err
}

// List returns the entries of all pages of ListVolumes.
func (a *Attacher) List(ctx context.Context) (entries []*csi.ListVolumesResponse_Entry, err error) {
	for request := (&csi.ListVolumesRequest{}); ; {
		page, err := a.controller.ListVolumes(ctx, request)
		entries, request.StartingToken = append(entries, page.GetEntries()...), page.GetNextToken()
		if err != nil || request.GetStartingToken() == "" {
			return entries, err
		}
	}
}

// Reconcile lists the volumes, and repeats the attach of each attachment that the list does not show.
func (a *Attacher) Reconcile(ctx context.Context) error {
	if !a.Lists {
		return nil
	}
	a.mu.Lock()
	unlisted := maps.Clone(a.attached)
	a.mu.Unlock()
	entries, err := a.List(ctx)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		for _, nodeID := range entry.GetStatus().GetPublishedNodeIds() {
			delete(unlisted, attachment{entry.GetVolume().GetVolumeId(), nodeID})
		}
	}
	for lost, volume := range unlisted {
		if err := a.Attach(ctx, volume, lost.nodeID); err != nil {
			return err
		}
	}
	return nil
}

// Provisioner creates and deletes volumes for claims. It is safe for concurrent use.
type Provisioner struct {
	controller csi.ControllerClient
	mu         sync.Mutex
	claims     map[string]Volume // those that may have a volume; the ID is empty while that is unsure
}

// NewProvisioner returns a provisioner with no claims.
func NewProvisioner(conn grpc.ClientConnInterface) *Provisioner {
	return &Provisioner{controller: csi.NewControllerClient(conn), claims: map[string]Volume{}}
}

// Create sends one CreateVolume, and returns the volume with its ID.
func (p *Provisioner) Create(ctx context.Context, claim string, volume Volume) (Volume, error) {
	request := &csi.CreateVolumeRequest{
		Name: claim, Parameters: volume.Context, CapacityRange: &csi.CapacityRange{RequiredBytes: volume.Size},
		VolumeCapabilities: []*csi.VolumeCapability{volume.Capability()}, Secrets: volume.Secrets,
	}
	if volume.Snapshot != "" {
		request.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: volume.Snapshot},
		}}
	}
	reply, err := p.controller.CreateVolume(ctx, request)
	volume.ID = reply.GetVolume().GetVolumeId()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claims[claim] = volume; Final(err) || status.Code(err) == codes.ResourceExhausted {
		delete(p.claims, claim)
	}
	return volume, err
}

// Delete deletes the claim's volume, first finishing a creation that may still be
// running. After a final error from Create it knows of no volume, and sends nothing.
func (p *Provisioner) Delete(ctx context.Context, claim string) (err error) {
	p.mu.Lock()
	volume, known := p.claims[claim]
	p.mu.Unlock()
	if !known {
		return nil
	}
	if volume.ID == "" {
		if volume, err = p.Create(ctx, claim, volume); err != nil {
			return err
		}
	}
	_, err = p.controller.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: volume.ID, Secrets: volume.Secrets})
	return err
}
