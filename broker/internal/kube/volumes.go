package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csiward/csiward/broker/internal/kube/object"
	"github.com/csiward/csiward/plugins/policy"
)

// volume is what is kept of a PersistentVolume.
type volume struct {
	name, uid, id, class string
	// labels is a slice, because a map would take most of a volume's memory.
	labels []label
	claim  object.Reference
	// bound is unset before the claim has it, and after the claim is deleted.
	bound bool
}

type label struct{ key, value string }

// idFor returns the ID that the driver is sent for the volume, or "" if it is not that driver's.
func idFor(s object.VolumeSpec, driver string) string {
	switch ebs := s.AWSElasticBlockStore.VolumeID; {
	case s.CSI.Driver == driver:
		return s.CSI.VolumeHandle
	case driver == "ebs.csi.aws.com":
		return ebs[strings.LastIndexByte(ebs, '/')+1:] // it may be written aws://ZONE/ID
	case driver == "disk.csi.azure.com":
		return s.AzureDisk.DiskURI
	default:
		return ""
	}
}

func volumesOf(driver string) kind[volume] {
	read := func(text json.RawMessage) (string, *volume, error) {
		var pv object.PersistentVolume
		if err := json.Unmarshal(text, &pv); err != nil || idFor(pv.Spec, driver) == "" {
			return pv.Metadata.Name, nil, err
		}
		claim, labels := pv.Spec.ClaimRef, make([]label, 0, len(pv.Metadata.Labels))
		for key, value := range pv.Metadata.Labels {
			labels = append(labels, label{key, value})
		}
		return pv.Metadata.Name, &volume{
			name: pv.Metadata.Name, uid: pv.Metadata.UID, id: idFor(pv.Spec, driver), class: pv.Spec.StorageClassName,
			labels: labels, claim: core("PersistentVolumeClaim", claim.Namespace, claim.Name, claim.UID), bound: pv.Status.Phase == "Bound",
		}, nil
	}
	return kind[volume]{resource: persistentVolumes, read: read, key: func(v *volume) string { return v.id }}
}

func core(kind, namespace, name, uid string) object.Reference {
	return object.Reference{APIVersion: "v1", Kind: kind, Namespace: namespace, Name: name, UID: uid}
}

// PersistentVolume returns nil for a volume that is known to have no PV. With confirm it asks the API server,
// since the copy can lack a label that was set a moment ago, or hang unnoticed.
func (c *Cluster) PersistentVolume(ctx context.Context, volumeID string, confirm bool) (*policy.PersistentVolume, error) {
	p := c.running()
	if !p.options.Volumes {
		return nil, errors.New("kubernetes.volumes is off")
	}
	if !confirm {
		p.volumes.awaitFirstReading(ctx, time.Now().Add(firstReading))
	}
	found, usable := p.volumes.find(volumeID)
	var err error
	if confirm {
		found, err = readVolumes(ctx, p.volumes, volumeID, found)
	} else if !usable {
		err = errors.New(p.volumes.problem())
	}
	switch {
	case err != nil:
		return nil, err
	case len(found) > 1 && confirm:
		return nil, fmt.Errorf("%s and %s both have this volume, and the labels of one could hide the other's; delete one", found[0].name, found[1].name)
	case len(found) != 1:
		return nil, nil //nolint:nilnil // it has none of its own
	}
	return found[0].fact(), nil
}

// readVolumes asks the API server for the PV that the copy has for a volume, and failing that for all.
func readVolumes(ctx context.Context, m *mirror[volume], id string, copied []*volume) ([]*volume, error) {
	if m.api.throttle.asked() > 0 {
		return nil, errThrottled
	}
	name := ""
	if len(copied) == 1 {
		name = copied[0].name
	}
	objects, _, err := m.list(ctx, name, func(v *volume) bool { return v.id == id }, func(ask func() error) error { return ask() })
	switch {
	case apierrors.IsForbidden(err):
		return nil, errors.New(m.resource.lacked())
	case err != nil:
		return nil, err
	case len(objects) == 0 && name != "":
		return readVolumes(ctx, m, id, nil)
	}
	return slices.Collect(maps.Values(objects)), nil
}

func (v *volume) fact() *policy.PersistentVolume {
	labels := make(map[string]string, len(v.labels))
	for _, l := range v.labels {
		labels[l.key] = l.value
	}
	return &policy.PersistentVolume{
		Name: v.name, Labels: labels, StorageClass: v.class, ClaimNamespace: v.claim.Namespace, ClaimName: v.claim.Name,
	}
}

// VolumeID returns the volume ID of the named PV, or "". Only explain uses it, so
// an outdated copy will do.
func (c *Cluster) VolumeID(pvName string) (id string) {
	if m := c.running().volumes; m != nil {
		m.view(func(freshness) {
			if v := m.objects[pvName]; v != nil {
				id = v.id
			}
		})
	}
	return id
}
