package policytest

import (
	"context"

	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/watch"
)

// watch gives the target each of the case's later states, and lets the real watch look at it.
// An eviction shows as a decision, and is not carried out.
func (s *caseRun) watch(ctx context.Context) {
	if len(s.Watch) == 0 {
		return
	}
	target := s.Decoded().Request.TargetPath
	watcher := watch.New(watch.Config{Core: s.core, Kubelet: noKubelet{}, Observer: s})
	watcher.Round(ctx)
	for _, state := range s.Watch {
		s.mountTable.set(target, *state)
		s.transcript.add("the watch looks, and the target is %s", state.State)
		watcher.Round(ctx)
	}
}

// noKubelet has no mounts but those that a case publishes.
type noKubelet struct{}

func (noKubelet) Targets() []mounts.Target { return nil }

func (noKubelet) VolumeData(mounts.Target) (mounts.VolumeData, error) {
	return mounts.VolumeData{}, nil
}
