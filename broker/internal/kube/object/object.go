// Package object has the Kubernetes objects that the broker and the kubectl plugin read. They have
// only the fields that are used, since the types of k8s.io/api would add megabytes to every broker.
package object

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Metadata is that of any object.
type Metadata struct {
	Name, Namespace, UID string
	Labels               map[string]string
	Finalizers           []string
	DeletionTimestamp    *time.Time
	OwnerReferences      []metav1.OwnerReference
	// Annotations is no map, because those that are not used can be large.
	Annotations struct {
		// Injected is where inject records its changes.
		Injected string `json:"csiward/injected"`
		Evict    string `json:"csiward/evict"`
		// The attacher sets NodeID before it sends an attach. It overwrites it at a repeated attach, and never at a detach.
		NodeID          string `json:"csi.alpha.kubernetes.io/node-id"`
		Provisioner     string `json:"volume.kubernetes.io/storage-provisioner"`
		BetaProvisioner string `json:"volume.beta.kubernetes.io/storage-provisioner"`
		SelectedNode    string `json:"volume.kubernetes.io/selected-node"`
		Mirror          string `json:"kubernetes.io/config.mirror"`
		MigratedTo      string `json:"pv.kubernetes.io/migrated-to"`
	}
}

// Reference names an object, as a claimRef or an Event does.
type Reference struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
	UID        string `json:"uid,omitempty"`
}

// Workload is a DaemonSet, a Deployment or a StatefulSet.
type Workload struct {
	Kind     string
	Metadata Metadata
	Spec     struct {
		Selector       *metav1.LabelSelector
		Template       struct{ Spec PodSpec }
		Replicas       int
		UpdateStrategy struct{ Type string }
	}
	// Of each line's counts a DaemonSet has the first, and the others the second.
	Status struct {
		DesiredNumberScheduled                  int
		UpdatedNumberScheduled, UpdatedReplicas int
		Conditions                              []Condition
	}
}

// Revision is a ControllerRevision: one template that a workload has had.
type Revision struct {
	Metadata Metadata
	Revision int64
}

// Condition is that of a pod or a workload.
type Condition struct{ Type, Status, Reason, Message string }

// Pod is a pod.
type Pod struct {
	Metadata Metadata
	Spec     PodSpec
	Status   struct {
		Phase                                    string
		StartTime                                metav1.Time
		Conditions                               []Condition
		ContainerStatuses, InitContainerStatuses []ContainerStatus
	}
}

// KubeletUID is the UID in kubelet's paths and Events. That of a static pod is not its mirror's.
func (p Pod) KubeletUID() string { return cmp.Or(p.Metadata.Annotations.Mirror, p.Metadata.UID) }

// ClaimOf names the claim behind one of the pod's volumes, if there is one.
func (p Pod) ClaimOf(v PodVolume) string {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName
	case v.Ephemeral != nil:
		return p.Metadata.Name + "-" + v.Name
	default:
		return ""
	}
}

// Statuses are those of all its containers.
func (p Pod) Statuses() []ContainerStatus {
	return slices.Concat(p.Status.ContainerStatuses, p.Status.InitContainerStatuses)
}

// PodSpec is the spec of a pod, or of a workload's pods.
type PodSpec struct {
	NodeName                   string
	Containers, InitContainers []Container
	Volumes                    []PodVolume
}

// Container is a container of a pod.
type Container struct {
	Name, RestartPolicy         string
	VolumeMounts, VolumeDevices []struct{ Name string }
	Command, Args               []string
	Env                         []struct{ Value string }
}

// ContainerStatus says whether a container runs.
type ContainerStatus struct {
	Name             string
	Ready            bool
	RestartCount     int
	State, LastState struct{ Running, Waiting, Terminated *ContainerState }
}

// ContainerState says why a container waits, or how it has ended.
type ContainerState struct {
	Reason, Message       string
	ExitCode              int
	StartedAt, FinishedAt time.Time
}

// PodVolume is a volume of a pod. At most one of its sources is set.
type PodVolume struct {
	Name                  string
	PersistentVolumeClaim *struct{ ClaimName string }
	Ephemeral, AzureFile  *struct{}
	CSI                   *struct{ Driver string }
	HostPath              *struct{ Path string }
}

// Claim is a PersistentVolumeClaim.
type Claim struct {
	Metadata Metadata
	Spec     struct{ VolumeName string }
	Status   struct{ Phase string }
}

// PersistentVolume is a PersistentVolume.
type PersistentVolume struct {
	Metadata Metadata
	Spec     VolumeSpec
	Status   struct{ Phase string }
}

// VolumeSpec is the spec of a PersistentVolume, or an inline one in a VolumeAttachment.
type VolumeSpec struct {
	CSI struct{ Driver, VolumeHandle string }
	// Of the in-tree plugins whose volumes a CSI driver has taken over, these two have one that cannot list attachments.
	AWSElasticBlockStore struct{ VolumeID string }
	AzureDisk            struct{ DiskURI string }
	StorageClassName     string
	ClaimRef             Reference
}

// Attachment is a VolumeAttachment.
type Attachment struct {
	Metadata Metadata
	Spec     struct {
		Attacher, NodeName string
		Source             struct {
			PersistentVolumeName string
			InlineVolumeSpec     VolumeSpec
		}
	}
	Status struct {
		Attached                 bool
		AttachError, DetachError struct{ Message, Time string }
	}
}

// NodeDrivers is a CSINode: the drivers that a node's kubelet has registered.
type NodeDrivers struct {
	Metadata Metadata
	Spec     struct{ Drivers []struct{ Name string } }
}

// Event is an Event of the core API.
type Event struct {
	Metadata                 Metadata
	Source                   struct{ Host string }
	Reason, Message          string
	ReportingComponent       string
	Count                    int
	LastTimestamp, EventTime time.Time
	InvolvedObject           Reference
}
