package guard

import (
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
	// Enforcing is set if the policy is in the current chain, enforces, and is not bypassed for the volume.
	Enforcing bool
	// Condition is what the mount answered last, and Since when it first did.
	Condition policy.Condition
	Since     time.Time
	// PodUID comes from the mount's path, which kubelet chose.
	PodUID      string
	DriverReady bool
	// Last is the latest eviction, and LastLeaving is set while its pod still has a mount.
	Last        time.Time
	LastLeaving bool
}

// Pod is what the API server says of a pod.
type Pod struct {
	Namespace, Name, UID string
	Node, Phase          string
	Deleting             bool
	// Started is by kubelet's clock, to the second.
	Started time.Time
	// Controller is its owner's group and kind, such as apps/ReplicaSet.
	Controller, ControllerUID string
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

// EvictAt returns the earliest time of an eviction. Until then there is nothing to refuse.
func EvictAt(e Eviction, wish *policy.Evict) time.Time {
	due := []time.Time{e.Since.Add(capped(wish.GetAfterMs(), RoundsKept)), e.Last.Add(EvictionGap)}
	if e.LastLeaving {
		due = append(due, e.Last.Add(leavingLimit))
	}
	return slices.MaxFunc(due, time.Time.Compare)
}

// EvictNow is the part of [Evict] that needs no word from the API server.
func EvictNow(e Eviction, wish *policy.Evict) *Refusal {
	switch {
	case !e.Enforcing:
		return refuse("G12", "the policy only observes, or is bypassed")
	case !e.Grants.Has(policy.Grant_EVICT):
		return refuse("G12", "the policy lacks the evict grant")
	case e.Condition != policy.Condition_DEAD:
		return refuse("G12", "the mount does not answer ENOTCONN or ESTALE, so the pod may still be using it")
	case e.PodUID == "":
		return refuse("G12", "the mount's path is not one that kubelet gives a pod")
	case e.Now.Before(EvictAt(e, wish)):
		return refuse("G12", "the mount has not been dead for long enough, or another eviction is under way")
	case !e.DriverReady:
		return refuse("G12", "the driver is not back, so a replacement could not mount the volume")
	default:
		return nil
	}
}

// Evict says whether the pod may be evicted (G12). It is nil if the API server has no such pod on the node.
func Evict(e Eviction, wish *policy.Evict, node string, pod *Pod, last Round) *Refusal {
	if refusal := EvictNow(e, wish); refusal != nil {
		return refusal
	}
	switch {
	case pod == nil || pod.UID != e.PodUID || node == "" || pod.Node != node:
		return refuse("G12", "this node has no pod with the mount's UID")
	case pod.Phase != "Running" || pod.Deleting:
		return refuse("G12", "the pod is not Running, or is being deleted")
	case !slices.Contains([]string{"apps/ReplicaSet", "apps/StatefulSet", "apps/DaemonSet"}, pod.Controller):
		return refuse("G12", "no ReplicaSet, StatefulSet or DaemonSet would replace the pod; restart it by hand")
	}
	switch round := last.For(*pod, e.Now); {
	case round.Number == last.Number || last.Number == 0:
		return nil
	case round.Number > maxRounds:
		return refuse("G12", fmt.Sprintf("the controller's pods have been evicted %d times over, and their mounts die again; look at the driver", maxRounds))
	case e.Now.Before(last.Began.Add(replacementPause)):
		return refuse("G12", fmt.Sprintf("the pod may be the replacement of one that was evicted less than %.0f minutes ago", replacementPause.Minutes()))
	default:
		return nil
	}
}
