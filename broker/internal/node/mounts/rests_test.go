package mounts

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/plugins/policy"
)

func TestASlowAnswerIsKeptAndAnErrorNever(t *testing.T) {
	now, well := time.Now(), Answer{Health: policy.Health_HEALTHY}
	for name, c := range map[string]struct {
		answer      Answer
		took, later time.Duration
		ask         Ask
		resting     bool
	}{
		"quick":                 {well, slow / 2, 0, Ask{}, false},
		"slow":                  {well, slow, longRest - time.Second, Ask{}, true},
		"after its rest":        {well, slow, longRest, Ask{}, false},
		"for a later new pod":   {well, slow, time.Minute, Ask{Since: now.Add(time.Second)}, false},
		"for the pod it was of": {well, slow, 0, Ask{Since: now.Add(-time.Second)}, true},
		"a slow error":          {Answer{Health: policy.Health_STALE, Errno: unix.ESTALE}, slow, 0, Ask{}, false},
	} {
		var rs rests
		rs.answered(topic{}, well, time.Minute, false, now.Add(-time.Minute))
		rs.answered(topic{}, c.answer, c.took, false, now)
		if got, resting := rs.last(topic{}, c.ask, now.Add(c.later)); resting != c.resting || resting && got != c.answer {
			t.Errorf("%s: got %+v, resting %t", name, got, resting)
		}
	}
}

func TestAHungFilesystemIsAskedLessAndLess(t *testing.T) {
	for kind, most := range map[prober.Kind]int{prober.Stat: 17, prober.Statfs: 12} {
		var rs rests
		began, about, touches := time.Now(), topic{kind: kind}, 0
		for now := began; now.Sub(began) < time.Hour; now = now.Add(10 * time.Second) {
			if _, resting := rs.last(about, Ask{Limit: ProbeLimit}, now); !resting {
				touches++
				rs.hung(about, now, ProbeLimit, now.Add(ProbeLimit))
			}
			if _, resting := rs.last(about, Ask{Limit: time.Minute}, now); resting {
				t.Fatal("a probe that would wait longer is not made")
			}
		}
		if touches > most || touches < int(time.Hour/longRest) {
			t.Errorf("kind %d: %d touches in an hour", kind, touches)
		}
	}
}

func TestAShortOutageOrAStuckTouchHidesNothingForLong(t *testing.T) {
	var rs rests
	touched := time.Now()
	for _, after := range []time.Duration{ProbeLimit, time.Minute, time.Hour} { // each finds the same touch still there
		now := touched.Add(after)
		rs.hung(topic{}, touched, ProbeLimit, now)
		if _, resting := rs.last(topic{}, Ask{Limit: ProbeLimit}, now.Add(ProbeLimit)); resting {
			t.Errorf("it rests on after %s", after)
		}
	}
}
