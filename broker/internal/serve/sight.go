package serve

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/internal/printable"
)

// maxBlindPath bounds the path that is kept. It is the kernel's own limit.
const maxBlindPath = 4096

// sight is the mount table as one driver uses it. It notices when the broker is set up
// so that it cannot see that driver's mounts, and says so once for each cause.
type sight struct {
	*mounts.Table
	log *slog.Logger
	// blind is the latest path that could not be seen, until it can.
	blind  atomic.Pointer[report.Blindness]
	logged sync.Map // of mounts.Blindness
}

func (s *sight) Look(path string) mounts.PathState {
	state := s.Table.Look(path)
	if state.Blind == mounts.Sighted {
		if b := s.blind.Load(); b != nil && b.Path == path && !state.TimedOut {
			s.blind.CompareAndSwap(b, nil)
		}
		return state
	}
	b := &report.Blindness{
		Path: printable.Clip(path, maxBlindPath), Why: "it lies on a private mount, which the driver's mounts do not reach",
		Fix: "Give the broker's volumeMount of this directory mountPropagation: HostToContainer. Outside a container, make it shared with mount --make-rshared.",
	}
	if state.Blind == mounts.ParentUnseen {
		b.Why = "the broker cannot see its parent directory"
		b.Fix = "Mount this directory into the broker at the path that the driver has, with mountPropagation: HostToContainer, and run the broker as a user who may enter it."
	}
	s.blind.Store(b)
	if _, logged := s.logged.LoadOrStore(state.Blind, true); !logged {
		s.log.Warn("seesMounts is set, but the broker cannot see the driver's mounts; nothing is undone or checked", "path", b.Path, "why", b.Why, "fix", b.Fix)
	}
	return state
}

// review looks again at the path that could not be seen, and then for any other such path.
func (s *sight) review(ctx context.Context, paths []string) {
	if b := s.blind.Load(); b != nil {
		s.Look(b.Path)
	}
	for i := 0; i < len(paths) && ctx.Err() == nil && s.blind.Load() == nil; i++ {
		s.Look(paths[i])
	}
}
