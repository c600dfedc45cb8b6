package kube

import (
	"context"
	"fmt"
	"slices"

	"github.com/csiward/csiward/broker/internal/core/guard"
)

type podVolumeSpec struct {
	Name                  string
	PersistentVolumeClaim *struct{ ClaimName string }
	// Kubelet hands AzureFile to a CSI driver too, under a name of its own.
	CSI, Ephemeral, AzureFile *struct{}
}

type containerSpec struct {
	Name, RestartPolicy         string
	VolumeMounts, VolumeDevices []struct{ Name string }
}

type containerStatus struct {
	Name  string
	State struct {
		Running *struct{}
		Waiting *struct{ Reason string }
	}
}

func (o podObject) statuses() []containerStatus {
	return slices.Concat(o.Status.InitContainerStatuses, o.Status.ContainerStatuses)
}

// mounting reports whether every container still has the reason that kubelet gives before it has looked at any.
func (o podObject) mounting() bool {
	return !slices.ContainsFunc(o.statuses(), func(s containerStatus) bool {
		waiting := s.State.Waiting
		return waiting == nil || waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing"
	})
}

// volumes takes a container that keeps crashing for a running one: a dead mount may be just why it does.
func (o podObject) volumes() (all []guard.PodVolume) {
	used, statuses := map[string]bool{}, o.statuses()
	for i, c := range slices.Concat(o.Spec.InitContainers, o.Spec.Containers) {
		restarts := c.RestartPolicy == "Always" || c.RestartPolicy == "" && i >= len(o.Spec.InitContainers)
		if restarts || slices.ContainsFunc(statuses, func(s containerStatus) bool { return s.Name == c.Name && s.State.Running != nil }) {
			for _, m := range slices.Concat(c.VolumeMounts, c.VolumeDevices) {
				used[m.Name] = true
			}
		}
	}
	for _, v := range o.Spec.Volumes {
		found := guard.PodVolume{Used: used[v.Name]}
		switch {
		case v.CSI != nil:
			found.Inline = v.Name
		case v.PersistentVolumeClaim != nil:
			found.Claim = v.PersistentVolumeClaim.ClaimName
		case v.Ephemeral != nil:
			found.Claim = o.Metadata.Name + "-" + v.Name
		case v.AzureFile == nil:
			continue
		}
		all = append(all, found)
	}
	return all
}

// Uses reports whether a running container mounts the pod's inline volume or PersistentVolume of this name.
// A pod names only its claims, so those are read if some are in use and some are not.
func (c *Cluster) Uses(ctx context.Context, pod guard.Pod, name string) (bool, error) {
	var used, unused []string
	for _, v := range pod.Volumes {
		switch {
		case v.Inline == name:
			return v.Used, nil
		case v.Inline != "":
		case v.Used:
			used = append(used, v.Claim)
		default:
			unused = append(unused, v.Claim)
		}
	}
	if !slices.ContainsFunc(unused, func(claim string) bool { return claim == "" || !slices.Contains(used, claim) }) {
		return len(used) > 0, nil
	}
	for _, claimName := range used {
		var claim struct{ Spec struct{ VolumeName string } }
		if claimName == "" {
			continue
		}
		if err := c.get(ctx, claims, pod.Namespace, claimName, &claim); err != nil {
			return false, fmt.Errorf("it is not known whether a running container mounts the volume: %w", err)
		}
		if claim.Spec.VolumeName == name {
			return true, nil
		}
	}
	return false, nil
}
