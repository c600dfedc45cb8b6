//go:build long

package plugins_test

import (
	"bytes"
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/csiward/csiward/plugins"
)

func TestTheGoScaffoldBuildsOfflineAndIsSmall(t *testing.T) {
	t.Setenv("GOPROXY", "off")
	t.Setenv("GOFLAGS", "-mod=readonly")
	dir := scaffold(t, "go")
	build(t, dir, "m.wasm", false, 4_000_000)
	checkScaffolded(t, plugins.OpenWasm, build(t, dir, "m.wasm.gz", false, 1<<20))
	checkScaffolded(t, plugins.OpenExec, build(t, dir, "m-plugin", true, 64<<20))

	before := read(t, filepath.Join(dir, "m.wasm"))
	write(t, filepath.Join(dir, "typo.go"), []byte("package main\n\nvar _ = missing\n"), 0o600)
	wantError(t, plugins.Build(t.Context(), dir, plugins.BuildOptions{Output: filepath.Join(dir, "m.wasm")}), "typo.go:3", "undefined: missing")
	if !slices.Equal(before, read(t, filepath.Join(dir, "m.wasm"))) {
		t.Error("a failed build changed the output")
	}
}

// go doc and editors load the whole module graph, and so need more sums than a build does.
func TestGoDocWorksInTheGoScaffold(t *testing.T) {
	t.Setenv("GOFLAGS", "-mod=readonly")
	t.Setenv("GOWORK", "off")
	dir := scaffold(t, "go")
	if *update {
		goOutput(t, nil, "-C", dir, "mod", "tidy")
		write(t, "templates/go/go.sum.tmpl", read(t, filepath.Join(dir, "go.sum")), 0o600)
	}
	for _, name := range []string{"./sdk/plugins/policy", "github.com/csiward/csiward/plugins/policy", "policy.Reject"} {
		out, err := exec.CommandContext(t.Context(), "go", "-C", dir, "doc", name).CombinedOutput()
		if err != nil || !bytes.HasPrefix(out, []byte("package policy")) || !bytes.Contains(out, []byte("Reject(code")) {
			t.Errorf("go doc %s: %v; for missing sums, run this test with -update\n%.1000s", name, err, out)
		}
	}
	read(t, filepath.Join(dir, "sdk", "policy.proto"))
}

func TestAModuleThatDialsIsToldOfTheSandbox(t *testing.T) {
	output := filepath.Join(t.TempDir(), "dials.wasm")
	must(t, plugins.Build(t.Context(), "testdata/dials", plugins.BuildOptions{Output: output}))
	var log logs
	m := open(t, plugins.OpenWasm, output, plugins.Options{Log: log.logger()})
	const words = "sandbox with no network and no files; if it needs them, make it a go-plugin program under `exec`"
	for i, how := range []string{"dial", "lookup"} {
		if reason := ask(t, m, how, ""); !strings.Contains(reason, words) || log.count(words) != i+1 {
			t.Errorf("%s: the reason is %q, and %d lines of the log name the sandbox", how, reason, log.count(words))
		}
		wantError(t, <-askLater(t.Context(), m, how, "panic"), words)
	}
	if got := ask(t, m, "", ""); got != "no need" || !strings.Contains(strings.Join(m.Manifest().GetWarnings(), ""), words) {
		t.Errorf("another reason is %q, and the warnings are %q", got, m.Manifest().GetWarnings())
	}
}

func TestAHangEndsAtTheTimeout(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		m := h.open(t, plugins.Options{Timeout: 300 * time.Millisecond})
		for _, how := range []string{"loop", "sleep"} {
			before := recovers(t, m)
			wantError(t, <-askLater(t.Context(), m, how, "1h"), "no decision within its timeout of 300ms", "raise `timeout`")
			if recovers(t, m) == before {
				t.Errorf("after a %s, the instance that hung still decides", how)
			}
		}
	})
}

func TestAHangInConfigureEndsAtTheStartLimit(t *testing.T) {
	limits := map[string]string{"wasm": "5s", "exec": "10s"}
	eachHost(t, func(t *testing.T, h host) {
		t.Parallel()
		_, err := h.opener(t.Context(), h.unruly(t), plugins.Options{CacheDir: shared, Config: settings(`{"start":"sleep","arg":"1h"}`)})
		wantError(t, err, "did not start within the limit of "+limits[h.name], "configure")
	})
}

func TestACallerThatGoesCostsNoInstance(t *testing.T) {
	eachHost(t, func(t *testing.T, h host) {
		var log logs
		m := h.open(t, plugins.Options{Log: log.logger()})
		before := ask(t, m, "id", "")
		ctx, cancel := context.WithCancel(t.Context())
		result := askLater(ctx, m, "sleep", "2s")
		log.await(t, "sleeping", 1)
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		log.await(t, "awake", 1)
		eventually(t, "the same instance decides again", func() bool { return ask(t, m, "id", "") == before })
	})
}

func TestAWasmStartIsNotPartOfTheTimeout(t *testing.T) {
	m := wasmHost.open(t, plugins.Options{Timeout: 250 * time.Millisecond, Config: settings(`{"start":"sleep","arg":"500ms"}`)})
	wantError(t, <-askLater(t.Context(), m, "exit", ""), "status 3")
	ask(t, m, "id", "")
}

func TestADamagedCacheIsMended(t *testing.T) {
	cache, path := t.TempDir(), validTiny().file(t)
	open(t, plugins.OpenWasm, path, plugins.Options{CacheDir: cache})
	file := cachedCode(t, cache)[0]
	good := read(t, file)
	for at := 0; at < len(good); at += 7 {
		bad := slices.Clone(good)
		bad[at] ^= 0xff
		for _, damaged := range [][]byte{bad, good[:at]} {
			write(t, file, damaged, 0o600)
			m := open(t, plugins.OpenWasm, path, plugins.Options{CacheDir: cache})
			if ask(t, m, "", "") != "ok" || !bytes.Equal(read(t, file), good) {
				t.Fatalf("damage at byte %d stayed", at)
			}
		}
	}
}
