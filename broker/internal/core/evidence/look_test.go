package evidence

import (
	"testing"

	"github.com/csiward/csiward/broker/internal/node/mounts"
)

type hungTable struct {
	Mounts
	looks int
}

func (h *hungTable) Look(string) mounts.PathState {
	h.looks++
	return mounts.PathState{Why: "it hangs", TimedOut: true}
}

func TestG11ACallWaitsForOneLookThatTimesOut(t *testing.T) {
	table := &hungTable{}
	c := Call{Source: Source{Mounts: table, SeesMounts: true}}
	for _, path := range []string{"/target", "/stage", "/target"} {
		if state := c.Look(path); state.Evidence || state.Why == "" {
			t.Errorf("got %+v", state)
		}
	}
	if table.looks != 1 {
		t.Errorf("it waited %d times", table.looks)
	}
}
