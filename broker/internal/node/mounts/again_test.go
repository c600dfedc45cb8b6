package mounts

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/plugins/policy"
)

func TestARepeatTouchesAnyMountButOneInMemory(t *testing.T) {
	d := newDir(t)
	d.tmpfs("memory")
	d.startedFUSE("dead").die()
	again := func(name string) Answer {
		return d.table.Probe(d.Context(), d.table.Look(d.at(name)), Ask{Limit: never, Again: true})
	}
	if d.expect(again("memory"), policy.Health_HEALTHY, 0); d.touches() != 0 {
		t.Error("a tmpfs was touched")
	}
	d.expect(again("dead"), policy.Health_STALE, unix.ENOTCONN)
}
