//go:build long

package broker_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/ops/report"
)

func TestStoppingDoesNotWaitForADriverThatHasGone(t *testing.T) {
	t.Parallel()
	for name, policies := range map[string]string{"no policies": "[]", "policies that wait": "[deadline, retry]"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "drivers: [{waitForDriver: 1h, policies: "+policies+"}]\n")
			r.options.ShutdownTimeout = time.Hour
			s, c := r.serve()
			r.driver.stop()
			s.awaitLog("no instance is connected")
			waiting := make(chan codes.Code, 1)
			go func() { waiting <- c.attach("a") }()
			eventually(t, "the call waits", func() bool { return len(s.status().Running) == 1 })
			must(t, s.stop())
			if code := <-waiting; code != codes.Unavailable {
				t.Errorf("the caller got %s", code)
			}
		})
	}
}

func TestLingerServesUntilTheInstanceHasGone(t *testing.T) {
	t.Parallel()
	r := newRig(t, none)
	r.options.Linger = true
	s, c := r.serve()
	s.term()
	s.awaitLog("serving until")
	if s.hangUp(); c.attach("a") != codes.OK || s.status().Phase != report.Lingering {
		t.Error("it does not linger")
	}
	r.driver.stop()
	must(t, s.wait())
}
