package plugins_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

const unrulySource = "testdata/unruly/main.go"

// recovers waits out a restart, which a short timeout may not cover on a loaded machine.
func recovers(tb testing.TB, m plugins.Module) (id string) {
	tb.Helper()
	eventually(tb, "the module decides again", func() bool {
		d, err := m.Decide(tb.Context(), order("id", ""))
		id = d.GetReason()
		return err == nil
	})
	return id
}

// wantQuoted checks that the module's words are marked, so that the broker can withhold them.
func wantQuoted(tb testing.TB, err error, words string) {
	tb.Helper()
	if quoted, ok := errors.AsType[*plugins.QuotedError](err); !ok || !strings.Contains(quoted.Quote, words) {
		tb.Errorf("%v does not mark %q as a quote", err, words)
	}
}

func TestAFailureNamesItsCauseAndTheModuleIsReplaced(t *testing.T) {
	both := map[string][]string{
		"panic":      {"panic: the author's words, at " + place(t, unrulySource, "the panic line")},
		"nil":        {"nil pointer dereference, at " + place(t, unrulySource, "the nil line")},
		"background": {"panic: on the side", place(t, unrulySource, "the background line")},
		"exit":       {"status 3", "giving up"},
		"oversized":  {"limit of 1 MiB", "make it smaller"},
	}
	quotes := map[string]string{"panic": "the author's words", "background": "on the side", "exit": "giving up"}
	only := map[string]map[string][]string{
		"wasm": {
			"hog":          {"memory limit of 64 MiB", "raise `memory`"},
			"recurse":      {"memory limit of 64 MiB", "runaway recursion"},
			"flood":        {"limit of 64 KiB", "log less"},
			"flood-stdout": {"limit of 64 KiB", "log less"},
		},
		"exec": {"recurse": {"stack exceeds 67108864-byte limit"}},
	}
	eachHost(t, func(t *testing.T, h host) {
		m := h.open(t, plugins.Options{})
		for _, cases := range []map[string][]string{both, only[h.name]} {
			for how, words := range cases {
				t.Run(how, func(t *testing.T) {
					before := ask(t, m, "id", "")
					err := <-askLater(t.Context(), m, how, "")
					wantError(t, err, words...)
					if quote, ok := quotes[how]; ok {
						wantQuoted(t, err, quote)
					}
					if ask(t, m, "id", "") == before {
						t.Error("the instance that failed still decides")
					}
				})
			}
		}
	})
}

func TestAFailureInConfigureStopsTheLoad(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		_, err := h.opener(t.Context(), h.unruly(t), plugins.Options{CacheDir: shared, Timeout: ample, Config: settings(`{"start":"panic"}`)})
		wantError(t, err, h.unruly(t), "the author's words, at "+place(t, unrulySource, "the panic line"))
	})
}

func TestALoadEndsWithItsContext(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		var log logs
		ctx, cancel := context.WithCancel(t.Context())
		path, result := h.unruly(t), make(chan error)
		go func() {
			_, err := h.opener(ctx, path, plugins.Options{CacheDir: shared, Timeout: time.Hour, Log: log.logger(), Config: settings(`{"start":"sleep","arg":"1h"}`)})
			result <- err
		}()
		log.await(t, "sleeping", 1)
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestSettingsProblemsComeBackInTheManifest(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		manifest := h.open(t, plugins.Options{Config: settings(`{"begin":1}`)}).Manifest()
		if p := manifest.GetProblems(); manifest.GetName() != "unruly" || len(p) != 1 || p[0].GetWord() != "begin" {
			t.Errorf("got %q with problems %+v", manifest.GetName(), p)
		}
	})
}

func TestConcurrentCallsGetTheirOwnDecisions(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		m := h.open(t, plugins.Options{})
		var calls sync.WaitGroup
		for i := range 200 {
			calls.Go(func() {
				if d, err := m.Decide(t.Context(), order("echo", strconv.Itoa(i))); d.GetReason() != strconv.Itoa(i) {
					t.Errorf("call %d got %q, %v", i, d.GetReason(), err)
				}
			})
		}
		calls.Wait()
	})
}

func TestAnEventOverGRPCsUsualLimitPasses(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		ask(t, h.open(t, plugins.Options{}), "nothing", strings.Repeat("x", 5<<20))
	})
}

func TestCloseStopsWhatACallerLeftRunning(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		var log logs
		m := h.open(t, plugins.Options{Log: log.logger(), Timeout: time.Hour})
		ctx, cancel := context.WithCancel(t.Context())
		result := askLater(ctx, m, "loop", "")
		log.await(t, "looping", 1)
		cancel()
		wantError(t, <-result, "canceled")
		must(t, m.Close())
		wantError(t, <-askLater(t.Context(), m, "id", ""), "closed")
	})
}

func TestALogLineIsPrintableAndBounded(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		var log logs
		m := h.open(t, plugins.Options{Log: log.logger()})
		ask(t, m, "print", "on stdout")
		ask(t, m, "log", "a\x1bb"+strings.Repeat("y", 5000)+"end")
		log.await(t, "on stdout", 1)
		log.await(t, "yend", 1)
		if log.count("a by") != 1 || log.count("y") > 1100 {
			t.Errorf("the line kept its escape character, or %d of its bytes", log.count("y"))
		}
	})
}

func TestAFloodOverManyCallsIsDroppedWithAWarning(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		var log logs
		m := h.open(t, plugins.Options{Log: log.logger()})
		began := time.Now()
		for range 10 {
			ask(t, m, "print", strings.Repeat("chatter\n", 1000))
		}
		log.await(t, "over the limit of 100 lines a second", 1)
		if lines := log.count("chatter"); float64(lines) > 100*(1+time.Since(began).Seconds()) {
			t.Errorf("%d lines were logged", lines)
		}
	})
}

func TestThePinIsTheDigestOfTheFile(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		sum := sha256.Sum256(read(t, h.unruly(t)))
		h.open(t, plugins.Options{SHA256: fmt.Sprintf("SHA256:%X\n", sum)})
		_, err := h.opener(t.Context(), h.unruly(t), plugins.Options{SHA256: strings.Repeat("0", 64)})
		wantError(t, err, fmt.Sprintf("its sha256 is %x", sum), "update `sha256`")
	})
}

func TestAPathThatIsNoFileIsRefused(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		_, err := h.opener(t.Context(), filepath.Join(t.TempDir(), "absent"), plugins.Options{})
		wantError(t, err, "absent: no such file", "check the path")
		_, err = h.opener(t.Context(), t.TempDir(), plugins.Options{})
		wantError(t, err, "nor a regular file", "csiward policy build")
	})
}

// compiledIn is the cheapest policy, and panics on cue.
type compiledIn struct{}

func (compiledIn) Configure(*policy.Setup) *policy.Manifest { return nil }

func (compiledIn) Decide(e *policy.Event) *policy.Decision {
	if e.GetRequest().GetVolumeId() == "panic" {
		panic("two\nlines") // the built-in's line
	}
	return policy.Report(e.GetRequest().GetName())
}

func TestABuiltinsPanicNamesItsLine(t *testing.T) {
	m, err := plugins.OpenBuiltin(compiledIn{}, plugins.Options{})
	must(t, err)
	err = <-askLater(t.Context(), m, "panic", "")
	wantQuoted(t, err, "two lines")
	wantError(t, err, "panic: two lines, at "+place(t, "contain_test.go", "the built-in's line"))
}
