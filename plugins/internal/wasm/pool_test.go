package wasm

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/internal/contain"
)

func TestACallWaitsForASlowModuleAndNotForABrokenOne(t *testing.T) {
	for name, c := range map[string]struct {
		eachSecond func(*pool)
		want       string
	}{
		"starved":           {func(*pool) {}, "deadline exceeded"},
		"one failure":       {func(p *pool) { p.failed.Store(1) }, "deadline exceeded"},
		"some calls fail":   {func(p *pool) { p.failed.Add(1); p.decided.Add(1) }, "deadline exceeded"},
		"every call fails":  {func(p *pool) { p.failed.Add(1) }, "all its decisions failed"},
		"it does not start": {func(p *pool) { p.startErr.Store(new(errors.New("trapped"))) }, "not replaced within 5.25s: trapped"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &pool{module: &Module{Host: &contain.Host{Lifetime: t.Context(), Timeout: defaultTimeout}}}
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				defer cancel()
				go func() {
					for wait.Sleep(ctx, time.Second) == nil {
						c.eachSecond(p)
					}
				}()
				if _, err := p.take(ctx); err == nil || !strings.Contains(err.Error(), c.want) {
					t.Errorf("got %v, want %q", err, c.want)
				}
			})
		})
	}
}
