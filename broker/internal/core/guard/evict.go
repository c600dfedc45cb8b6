package guard

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

const (
	// EvictionGap is the least time between two evictions.
	EvictionGap = 5 * time.Second
	// leavingLimit is how long an evicted pod that has not left holds up the next eviction.
	leavingLimit = 2 * time.Minute
	// replacementPause is the least time between a controller's eviction and that of a replacement.
	replacementPause = 10 * time.Minute
	// maxRounds is how many generations of one controller's pods are evicted, until none has been for RoundsKept.
	maxRounds = 3
	// RoundsKept is how long a controller's latest round counts.
	RoundsKept = 24 * time.Hour
)

// Eviction is what is known when a policy wants the pod of a mount evicted.
type Eviction struct {
	Now    time.Time
	Grants Grants
	// Condition is what the mount answered last, and Since when it first did.
	Condition policy.Condition
	Since     time.Time
	// PodUID comes from the mount's path, which kubelet chose.
	PodUID string
	Driver Driver
	// Last is the latest eviction, and LastLeaving is set while its pod is still here.
	Last        time.Time
	LastLeaving bool
}

// Driver says whether a new pod could get its volume on this node. It is the zero one while nobody looks.
type Driver struct {
	// Since is from when one instance has answered, and has been registered with kubelet, at every look.
	Since time.Time
	// Problem says why that was not so at the latest look.
	Problem string
}

// Pod is what the API server says of a pod.
type Pod struct {
	Namespace, Name, UID string
	Node, Phase          string
	Deleting             bool
	// Spared is set by the annotation [SpareAnnotation].
	Spared bool
	// Mounting is set until kubelet is past the pod's volumes.
	Mounting bool
	Volumes  []PodVolume
	// Started is by kubelet's clock, to the second.
	Started time.Time
	// Controller is its owner's group and kind, such as apps/ReplicaSet.
	Controller, ControllerUID string
}

// SpareAnnotation keeps a pod from being evicted, with the value "false".
const SpareAnnotation = "csiward/evict"

// PodVolume is one of a pod's volumes that a CSI driver may serve.
type PodVolume struct {
	// Inline is the name of an inline volume, and Claim that of any other's claim.
	Inline, Claim string
	// Used is set if a container mounts it that runs, or that kubelet will start again.
	Used bool
}

// Candidate is what the API server says of the pod of a mount.
type Candidate struct {
	// Pod is nil if the node has no such pod.
	Pod *Pod
	// Used is that of the mount's volume.
	Used bool
	// Last is the latest round of the pod's controller.
	Last Round
	// Waiting names a pod on this node that has no working volume yet, and whose controller has had a pod evicted here.
	Waiting string
}

// Round is the eviction of one generation of a controller's pods on this node.
type Round struct {
	// Number counts from 1. It is 0 if there has been none.
	Number int64
	Began  time.Time
}

// For returns the round that the pod's eviction would belong to. A pod that
// started after this round began may be a replacement, and so begins the next.
func (r Round) For(pod Pod, now time.Time) Round {
	if r.Number > 0 && pod.Started.Before(r.Began.Truncate(time.Second)) {
		return r
	}
	return Round{r.Number + 1, now}
}

// EvictAfter returns how long the mount must have been dead, and the driver back.
func EvictAfter(asked *policy.Evict) time.Duration { return capped(asked.GetAfterMs(), RoundsKept) }

// EvictAt returns the earliest time of an eviction. Until then there is nothing to refuse.
func EvictAt(e Eviction, asked *policy.Evict) time.Time {
	after := EvictAfter(asked)
	due := []time.Time{e.Since.Add(after), e.Driver.Since.Add(after), e.Last.Add(EvictionGap)}
	if e.LastLeaving {
		due = append(due, e.Last.Add(leavingLimit))
	}
	return slices.MaxFunc(due, time.Time.Compare)
}

// EvictMount is the part of [Evict] that needs no word from the driver or the API server.
func EvictMount(e Eviction) *Refusal {
	switch {
	case !e.Grants.Has(policy.Grant_EVICT):
		return refuse("G12", "the policy lacks the evict grant")
	case e.Condition != policy.Condition_DEAD:
		return refuse("G12", "the mount is not dead, so the pod may still be using it")
	case e.PodUID == "":
		return refuse("G12", "the mount's path is not one that kubelet gives a pod")
	default:
		return nil
	}
}

// EvictNow is the part of [Evict] that needs no word on the pod.
func EvictNow(e Eviction, asked *policy.Evict) *Refusal {
	switch refusal := EvictMount(e); {
	case refusal != nil:
		return refusal
	case e.Driver.Since.IsZero():
		return refuse("G12", "a replacement might not get the volume: "+cmp.Or(e.Driver.Problem, "the driver has not been asked yet"))
	case e.Now.Before(EvictAt(e, asked)):
		return refuse("G12", "the mount has not been dead or the driver back for long enough, or another eviction is under way")
	default:
		return nil
	}
}

// Evict says whether the pod may be evicted (G12), once [EvictStage] allows it too.
func Evict(e Eviction, asked *policy.Evict, node string, c Candidate) *Refusal {
	if refusal := EvictNow(e, asked); refusal != nil {
		return refusal
	}
	switch pod := c.Pod; {
	case pod == nil || pod.UID != e.PodUID || node == "" || pod.Node != node:
		return refuse("G12", "this node has no pod with the mount's UID")
	case pod.Phase != "Running" || pod.Deleting:
		return refuse("G12", "the pod is not Running, or is being deleted")
	case pod.Spared:
		return refuse("G12", "the pod has the annotation "+SpareAnnotation+`: "false"`)
	case !c.Used:
		return refuse("G12", "no running container of the pod mounts the volume")
	case !slices.Contains([]string{"apps/ReplicaSet", "apps/StatefulSet", "apps/DaemonSet"}, pod.Controller):
		return refuse("G12", "no ReplicaSet, StatefulSet or DaemonSet would replace the pod; restart it by hand")
	case c.Waiting != "":
		return refuse("G12", "an evicted pod's replacement, "+c.Waiting+", has not got its volumes on this node; mend that first")
	}
	switch round := c.Last.For(*c.Pod, e.Now); {
	case round.Number == c.Last.Number || c.Last.Number == 0:
		return nil
	case round.Number > maxRounds:
		return refuse("G12", fmt.Sprintf("the controller's pods have been evicted %d times over, and their mounts die again; look at the driver", maxRounds))
	case e.Now.Before(c.Last.Began.Add(replacementPause)):
		return refuse("G12", fmt.Sprintf("the pod may be the replacement of one that was evicted less than %.0f minutes ago", replacementPause.Minutes()))
	default:
		return nil
	}
}

// AwaitsReplacement reports whether a refusal of [Evict] is only for a replacement that may simply be starting.
func AwaitsReplacement(e Eviction, asked *policy.Evict, node string, c Candidate) bool {
	c.Waiting = ""
	return e.Now.Before(e.Last.Add(leavingLimit)) && Evict(e, asked, node, c) == nil
}

// EvictStage refuses an eviction while the stage of one of the pod's volumes has a problem, since kubelet would hand the replacement that stage (G12).
func EvictStage(volume, problem string) *Refusal {
	if problem != "" {
		return refuse("G12", fmt.Sprintf("a replacement would get the broken stage of volume %q, which cannot be renewed: %s", volume, problem))
	}
	return nil
}
