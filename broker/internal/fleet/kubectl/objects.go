package kubectl

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These types have only the fields that are read. Those of k8s.io/api would add megabytes to every broker.

// Metadata is that of any object.
type Metadata struct {
	Name, Namespace, UID string
	Annotations          map[string]string
	DeletionTimestamp    *time.Time
	OwnerReferences      []struct{ Kind, Name string }
}

// Workload is a DaemonSet, a Deployment or a StatefulSet.
type Workload struct {
	Kind     string
	Metadata Metadata
	Spec     struct {
		Selector *metav1.LabelSelector
		Template struct{ Spec PodSpec }
	}
}

// Pod is a pod.
type Pod struct {
	Metadata Metadata
	Spec     PodSpec
	Status   struct {
		Phase                                    string
		Conditions                               []struct{ Type, Status string }
		ContainerStatuses, InitContainerStatuses []ContainerStatus
	}
}

// PodSpec is the spec of a pod, or of a workload's pods.
type PodSpec struct {
	NodeName                   string
	Containers, InitContainers []Container
	Volumes                    []PodVolume
}

// Container is a container of a pod.
type Container struct {
	Name          string
	Command, Args []string
	Env           []struct{ Value string }
}

// ContainerStatus says whether a container runs.
type ContainerStatus struct {
	Name  string
	State struct{ Waiting, Terminated *struct{ Reason string } }
}

// PodVolume is a volume of a pod. At most one of its sources is set.
type PodVolume struct {
	Name                  string
	PersistentVolumeClaim *struct{ ClaimName string }
	Ephemeral             *struct{}
	CSI                   *struct{ Driver string }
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
	Spec     struct {
		CSI      struct{ Driver, VolumeHandle string }
		ClaimRef struct{ Namespace, Name string }
	}
	Status struct{ Phase string }
}

// Attachment is a VolumeAttachment.
type Attachment struct {
	Metadata Metadata
	Spec     struct {
		NodeName string
		Source   struct{ PersistentVolumeName string }
	}
	Status struct {
		Attached                 bool
		AttachError, DetachError struct{ Message string }
	}
}

// Event is an Event of the core API.
type Event struct {
	Reason, Message          string
	ReportingComponent       string
	Count                    int
	LastTimestamp, EventTime time.Time
	InvolvedObject           struct{ Kind, Name string }
}
