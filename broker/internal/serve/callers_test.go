package serve

import (
	"testing"
	"time"
)

func TestACallIsExpectedOnlyWhenTheDriverStartedToo(t *testing.T) {
	start := time.Now()
	for name, c := range map[string]struct {
		driverStarted, open time.Duration
		want                bool
	}{
		"a new pod":                     {-2 * time.Second, 3 * time.Minute, true},
		"a driver that came late":       {time.Minute, 3 * time.Minute, true},
		"a new pod that is still young": {-2 * time.Second, time.Minute, false},
		"the broker alone restarted":    {-time.Hour, time.Hour, false},
	} {
		if got := openedAt(start, start, start.Add(c.driverStarted)).expectsCall(start.Add(c.open)); got != c.want {
			t.Errorf("%s: a call is expected: %t", name, got)
		}
	}
	if (opening{}).expectsCall(start) {
		t.Error("a call is expected at a front that is not open")
	}
}
