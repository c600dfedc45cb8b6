package watch

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// Mount is a published mount as status and doctor show it.
type Mount struct {
	VolumeID string `json:"volumeId"`
	Path     string `json:"path"`
	PodUID   string `json:"podUid,omitempty"`
	// Pod is its namespace and name, once an eviction has looked it up.
	Pod string `json:"pod,omitempty"`
	// Condition is one of [Conditions], and Cause what shows it.
	Condition string `json:"condition"`
	Cause     string `json:"cause,omitempty"`
	// Since is when the watch first found this condition. A survey does not know.
	Since time.Time `json:"since,omitzero"`
	// Recorded is false for a mount that was made before the broker came, or past it.
	Recorded bool `json:"recorded"`
	// TearingDown is set, in a survey, once a teardown has been sent that has not succeeded.
	TearingDown bool `json:"tearingDown,omitempty"`
	// Eviction says what became of a policy's request to evict its pod.
	Eviction string `json:"eviction,omitempty"`
	// StageBroken is set if the pod stays because the volume's stage cannot be renewed.
	StageBroken bool `json:"stageBroken,omitempty"`
}

// Well is the condition of a mount that nothing is wrong with.
const Well = "well"

// ConditionName is the condition as people, cases and metrics spell it.
func ConditionName(c policy.Condition) string {
	return strings.ReplaceAll(strings.ToLower(c.String()), "_", "-")
}

// Conditions returns the names of all conditions in the ABI's order, which has [Well] first.
func Conditions() []string {
	names := make([]string, len(policy.Condition_name))
	for c := range policy.Condition_name {
		names[c] = ConditionName(policy.Condition(c))
	}
	return names
}

func (p published) describe(f *policy.Finding) Mount {
	return Mount{
		VolumeID: p.Volume, Path: p.Path, PodUID: p.podUID, Recorded: p.recorded, TearingDown: p.closing,
		Condition: ConditionName(f.Condition), Cause: f.Cause,
	}
}

// Survey probes every published mount now, whatever the policies and their modes are, and tells no
// policy. It leaves out a mount that a call is working on, or that has not answered when ctx ends.
func (w *Watcher) Survey(ctx context.Context) (all []Mount) {
	_, known, release := w.Core.Borrow()
	defer release()
	var mu sync.Mutex
	always := wanted{probe: mounts.ProbeLimit, stands: func(*chain.Chain) bool { return true }}
	found := w.finder.find(known)
	w.recall(found)
	w.examineAll(ctx, known, found, func(published) wanted { return always }, func(p published, f *policy.Finding) {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, p.describe(f))
	})
	slices.SortFunc(all, func(a, b Mount) int { return cmp.Compare(a.Path, b.Path) })
	return all
}

// recall hands each mount what the watch's looks have seen of it.
func (w *Watcher) recall(found []published) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, p := range found {
		if m := w.watched[p.Path]; m != nil && m.Volume == p.Volume {
			found[i].Seen = m.Seen
		}
	}
}
