package plugins_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// ample is a limit that only a real fault reaches, however loaded the machine.
	ample = time.Minute
	// brokerEnv makes the test binary stand in for a broker, running that program.
	brokerEnv = "CSIWARD_TEST_BROKER"
)

// shared holds what is built or compiled once for all tests.
var shared string

var (
	unrulyWasm    = builtOnce("unruly.wasm", false)
	unrulyProgram = builtOnce("unruly", true)
)

func TestMain(m *testing.M) {
	if program := os.Getenv(brokerEnv); program != "" {
		standInForBroker(program)
	}
	var err error
	if shared, err = os.MkdirTemp("", "plugins"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(shared)
	m.Run()
}

func builtOnce(name string, program bool) func(testing.TB) string {
	build := sync.OnceValue(func() error {
		return plugins.Build(context.Background(), "testdata/unruly", plugins.BuildOptions{Output: filepath.Join(shared, name), Exec: program})
	})
	return func(tb testing.TB) string {
		tb.Helper()
		must(tb, build())
		return filepath.Join(shared, name)
	}
}

type opener func(context.Context, string, plugins.Options) (plugins.Module, error)

// host is a runtime and the unruly module built for it.
type host struct {
	name   string
	opener opener
	unruly func(testing.TB) string
}

var (
	wasmHost = host{"wasm", plugins.OpenWasm, unrulyWasm}
	execHost = host{"exec", plugins.OpenExec, unrulyProgram}
)

func eachHost(t *testing.T, test func(*testing.T, host)) {
	t.Helper()
	for _, h := range []host{wasmHost, execHost} {
		t.Run(h.name, func(t *testing.T) { test(t, h) })
	}
}

func (h host) open(tb testing.TB, o plugins.Options) plugins.Module {
	tb.Helper()
	return open(tb, h.opener, h.unruly(tb), o)
}

// open defaults to the shared cache and an ample timeout.
func open(tb testing.TB, opener opener, path string, o plugins.Options) plugins.Module {
	tb.Helper()
	if o.CacheDir == "" {
		o.CacheDir = shared
	}
	if o.Timeout == 0 {
		o.Timeout = ample
	}
	m, err := opener(tb.Context(), path, o)
	must(tb, err)
	tb.Cleanup(func() { must(tb, m.Close()) })
	return m
}

func settings(json string) *policy.Config {
	return &policy.Config{SettingsJson: json, Methods: []string{policy.NodePublishVolume, policy.DeleteVolume}}
}

// order is an event that tells the unruly module what to do.
func order(what, arg string) *policy.Event {
	return &policy.Event{Request: &policy.Request{VolumeId: what, Name: arg}}
}

func ask(tb testing.TB, m plugins.Module, what, arg string) string {
	tb.Helper()
	d, err := m.Decide(tb.Context(), order(what, arg))
	must(tb, err)
	return d.GetReason()
}

func askLater(ctx context.Context, m plugins.Module, what, arg string) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := m.Decide(ctx, order(what, arg))
		result <- err
	}()
	return result
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, err error, words ...string) {
	tb.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			tb.Fatalf("got error %v, want one with %q", err, word)
		}
	}
}

func eventually(tb testing.TB, what string, isTrue func() bool) {
	tb.Helper()
	for began := time.Now(); !isTrue(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > ample {
			tb.Fatalf("never saw that %s", what)
		}
	}
}

func write(tb testing.TB, path string, data []byte, mode os.FileMode) string {
	tb.Helper()
	must(tb, os.WriteFile(path, data, mode))
	return path
}

func read(tb testing.TB, path string) []byte {
	tb.Helper()
	data, err := os.ReadFile(path)
	must(tb, err)
	return data
}

// place returns "file:line" for the line of a source file that holds mark.
func place(tb testing.TB, path, mark string) string {
	tb.Helper()
	before, _, found := strings.Cut(string(read(tb, path)), mark)
	if !found {
		tb.Fatalf("%s lacks %q", path, mark)
	}
	return fmt.Sprintf("%s:%d", filepath.Base(path), strings.Count(before, "\n")+1)
}

// logs is a broker's log that a test can read while it is written.
type logs struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logs) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logs) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func (l *logs) await(tb testing.TB, text string, times int) {
	tb.Helper()
	eventually(tb, "the log has "+text, func() bool { return l.count(text) >= times })
}

// standInForBroker prints the program's process ID, and waits to be killed.
func standInForBroker(program string) {
	m, err := plugins.OpenExec(context.Background(), program, plugins.Options{Timeout: ample})
	if err != nil {
		panic(err)
	}
	d, err := m.Decide(context.Background(), order("pid", ""))
	if err != nil {
		panic(err)
	}
	fmt.Println(d.GetReason())
	time.Sleep(time.Hour)
}
