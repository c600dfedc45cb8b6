package rehearsal

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/csiward/csiward/broker/internal/cases"
	"github.com/csiward/csiward/broker/internal/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// The node's own filesystem, and a volume's.
const (
	nodeDevice   = "8:1"
	volumeDevice = "8:16"
)

// table is a scripted mount table. A path that was never set is absent.
type table struct {
	places map[string]mounts.Place
	health map[*mounts.Mount]policy.Health
}

func newTable() *table {
	return &table{places: map[string]mounts.Place{}, health: map[*mounts.Mount]policy.Health{}}
}

func (t *table) set(path string, p cases.Place) {
	if path == "" {
		return
	}
	path = filepath.Clean(path)
	place := mounts.Place{Evidence: true, ParentDevice: nodeDevice}
	switch p.State {
	case cases.Unseen:
		place = mounts.Place{Why: "no shared or slave mount covers it"}
	case cases.Absent:
		place.Content = mounts.Absent
	case cases.Empty:
		place.Content = mounts.Empty
	case cases.Filled:
		place.Content = mounts.Filled
	default:
		place.Mounted, place.Top = true, &mounts.Mount{
			Point: cmp.Or(p.MountPoint, path), FsType: cmp.Or(p.FsType, "ext4"), Device: cmp.Or(p.Device, volumeDevice),
			Options: withAccess(p.Options), SuperOptions: withAccess(p.SuperOptions),
		}
		t.health[place.Top] = map[cases.State]policy.Health{
			cases.Mounted: policy.Health_HEALTHY, cases.Stale: policy.Health_STALE, cases.Hung: policy.Health_HUNG,
		}[p.State]
	}
	t.places[path] = place
}

// withAccess adds the rw that the kernel shows for a mount that is not ro.
func withAccess(options []string) []string {
	if slices.Contains(options, "ro") || slices.Contains(options, "rw") {
		return options
	}
	return append([]string{"rw"}, options...)
}

func (t *table) Look(path string) mounts.Place {
	if place, known := t.places[filepath.Clean(path)]; known {
		return place
	}
	return mounts.Place{Evidence: true, ParentDevice: nodeDevice, Content: mounts.Absent}
}

func (t *table) Probe(_ context.Context, p mounts.Place) policy.Health { return t.health[p.Top] }

// BoundElsewhere is false, since a case's live publishes are all on record.
func (*table) BoundElsewhere(mounts.Place) bool { return false }

func (*table) LetGo(string) {}

func (*table) Refresh() {}
