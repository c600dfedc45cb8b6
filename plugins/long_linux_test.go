//go:build long

package plugins_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/csiward/csiward/plugins"
)

var execRounds = flag.Int("exec-rounds", 30, "how many programs the leak test starts; each costs two TLS keys")

func TestAProgramWithoutMutualTLSIsRefused(t *testing.T) {
	_, err := plugins.OpenExec(t.Context(), script(t, "unset PLUGIN_CLIENT_CERT; exec "+unrulyProgram(t)), plugins.Options{Timeout: ample})
	wantError(t, err, "tls")
}

func TestAHungProgramFinishesItsOtherCalls(t *testing.T) {
	const timeout = 6 * time.Second
	t.Parallel()
	m := execHost.open(t, plugins.Options{Timeout: timeout})
	pid, gate := pidOf(t, m), filepath.Join(t.TempDir(), "gate")
	hung := askLater(t.Context(), m, "sleep", "1h")
	time.Sleep(timeout * 2 / 3)
	other := askLater(t.Context(), m, "await", gate)
	wantError(t, <-hung, "timeout of 6s")
	write(t, gate, nil, 0o600)
	must(t, <-other)
	awaitDeath(t, pid)
}

func TestAStoppedProgramIsKilledThoughItsCallerWent(t *testing.T) {
	var log logs
	m := execHost.open(t, plugins.Options{Timeout: 2 * time.Second, Log: log.logger()})
	pid := pidOf(t, m)
	ctx, cancel := context.WithCancel(t.Context())
	askLater(ctx, m, "sleep", "1h")
	log.await(t, "sleeping", 1)
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	cancel()
	awaitDeath(t, pid)
	recovers(t, m)
}

func TestAProgramsFloodEndsAtTheTimeout(t *testing.T) {
	m := execHost.open(t, plugins.Options{Timeout: time.Second})
	wantError(t, <-askLater(t.Context(), m, "flood", ""), "timeout of 1s", "limit of 100 lines a second")
}

func TestAProgramThatCannotRestartBacksOffAndComesBack(t *testing.T) {
	var log logs
	marker := filepath.Join(t.TempDir(), "marker")
	m := execHost.open(t, plugins.Options{Timeout: time.Second, Log: log.logger(), Config: settings(`{"start":"exit-if","arg":"` + marker + `"}`)})
	write(t, marker, nil, 0o600)
	began := time.Now()
	wantError(t, <-askLater(t.Context(), m, "exit", ""), "exit status 3")
	log.await(t, "cannot restart", 6)
	if least := (50 + 100 + 200 + 400 + 800) * time.Millisecond; time.Since(began) < least {
		t.Errorf("six starts took under %s", least)
	}
	wantError(t, <-askLater(t.Context(), m, "id", ""), "not restarted within its timeout of 1s", "the marker exists")
	must(t, os.Remove(marker))
	recovers(t, m)
}

func TestOpeningAndClosingLeavesNothing(t *testing.T) {
	const reserved = 777 << 20 // an instance's mapping is known by this size
	for name, c := range map[string]struct {
		opener opener
		path   string
		rounds int
	}{
		"wasm": {plugins.OpenWasm, validTiny().file(t), 1000},
		"exec": {plugins.OpenExec, unrulyProgram(t), *execRounds},
	} {
		t.Run(name, func(t *testing.T) {
			cache := t.TempDir()
			round := func() {
				m, err := c.opener(t.Context(), c.path, plugins.Options{CacheDir: cache, Timeout: ample, Memory: reserved})
				must(t, err)
				ask(t, m, "id", "")
				must(t, m.Close())
			}
			round()
			goroutines, descriptors, files, pages := goleak.IgnoreCurrent(), entries(t, "/proc/self/fd"), entries(t, cache), mappedPages(t)
			for range c.rounds {
				round()
			}
			eventually(t, "no goroutine is left", func() bool { return goleak.Find(goroutines) == nil })
			if got := entries(t, "/proc/self/fd") - descriptors; got > 0 || entries(t, cache) != files {
				t.Errorf("%d descriptors and %d files are left", got, entries(t, cache)-files)
			}
			if grown := (mappedPages(t) - pages) * os.Getpagesize(); grown > 10*reserved {
				t.Errorf("%d instances are still mapped", grown/reserved)
			}
			if _, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); err == nil {
				t.Error("a child process is left")
			}
		})
	}
}

func mappedPages(tb testing.TB) (pages int) {
	tb.Helper()
	_, err := fmt.Sscan(string(read(tb, "/proc/self/statm")), &pages)
	must(tb, err)
	return pages
}
