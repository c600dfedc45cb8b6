package plugins_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

func zipped(tb testing.TB, data []byte) []byte {
	tb.Helper()
	var buffer bytes.Buffer
	w, _ := gzip.NewWriterLevel(&buffer, gzip.BestSpeed)
	_, err := w.Write(data)
	must(tb, err)
	must(tb, w.Close())
	return buffer.Bytes()
}

func TestWasmIsUnzippedByContentAndPinnedAsZipped(t *testing.T) {
	data := zipped(t, validTiny().bytes())
	path := write(t, filepath.Join(t.TempDir(), "plain-name.wasm"), data, 0o600)
	m := open(t, plugins.OpenWasm, path, plugins.Options{SHA256: fmt.Sprintf("%x", sha256.Sum256(data))})
	if got := ask(t, m, "", ""); got != "ok" {
		t.Errorf("got %q", got)
	}
}

func TestWasmThatIsNoModuleIsRefusedWithTheFix(t *testing.T) {
	changed := func(change func(*tiny)) []byte {
		m := validTiny()
		change(&m)
		return m.bytes()
	}
	valid, huge := validTiny().bytes(), make([]byte, 64<<20+1)
	for name, c := range map[string]struct {
		file       []byte
		cause, fix string
	}{
		"empty":          {nil, "not a Wasm module", "csiward policy build"},
		"text":           {[]byte("package main"), "not a Wasm module", "csiward policy build"},
		"program":        {[]byte("\x7fELF"), "but a program", "`exec`"},
		"base64":         {[]byte("AGFzbQEAAAA="), "base64", "binaryData"},
		"cut":            {valid[:len(valid)-20], "not a valid Wasm module", "copy it again"},
		"cut gzip":       {zipped(t, valid)[:30], "gzip file is damaged", "copy it again"},
		"large":          {huge, "limit of 64 MiB", "drop its large dependencies"},
		"large unzipped": {zipped(t, huge), "once unzipped, the module is over the limit of 64 MiB", "drop"},
		"no marker":      {changed(func(m *tiny) { m.marker = "main" }), "not a csiward policy", "csiward policy build"},
		"newer ABI":      {changed(func(m *tiny) { m.marker = "csiward_abi_v2" }), "ABI version 2", "upgrade csiward"},
		"large table":    {changed(func(m *tiny) { m.tableSize = 1 << 26 }), "limit of 1048576 entries", "fewer"},
		"no decide":      {changed(func(m *tiny) { m.decideName = "other" }), "does not export decide", "csiward policy build"},
		"command":        {changed(func(m *tiny) { m.decideName = "_start" }), "WASI command", "-buildmode=c-shared"},
		"unknown import": {changed(func(m *tiny) { m.logImport = "dial" }), `imports "csiward.dial"`, "drop the library"},
	} {
		t.Run(name, func(t *testing.T) {
			path := write(t, filepath.Join(t.TempDir(), "m.wasm"), c.file, 0o600)
			_, err := plugins.OpenWasm(t.Context(), path, plugins.Options{CacheDir: t.TempDir()})
			wantError(t, err, path, c.cause, c.fix)
		})
	}
}

func TestWasmThatBreaksTheABIFailsItsCall(t *testing.T) {
	const opLoop, opBranch, opPrefix, opMemoryFill = 0x03, 0x0c, 0xfc, 11
	lessOne := []byte{opLocalGet, 0, opConst, 1, opSub, opCall, fnDecide}
	for name, c := range map[string]struct {
		decide  []byte
		timeout time.Duration
		words   []string
	}{
		"cut decision": {callWith(fnWriteOutput, 0, 3), ample, []string{"decision is malformed", "one protobuf message"}},
		"no decision":  {nil, ample, []string{"write_output was never called"}},
		"wild output":  {callWith(fnWriteOutput, -1, 4), ample, []string{"write_output a buffer outside its memory"}},
		"wild input":   {callWith(fnReadInput, 0, -1), ample, []string{"read_input a buffer outside its memory"}},
		"wild log":     {callWith(fnLog, -1, 4), ample, []string{"log a buffer outside its memory"}},
		"trap":         {[]byte{opUnreachable}, ample, []string{"trapped (unreachable in $5)"}},
		"recursion":    {[]byte{opLocalGet, 0, opCall, fnDecide}, ample, []string{"call stack limit of 50 MB", "runaway recursion"}},
		"loop":         {[]byte{opLoop, typeNone, opBranch, 0, opEnd}, 100 * time.Millisecond, []string{"timeout of 100ms"}},
		"loop of bulk work": {
			[]byte{opLoop, typeNone, opConst, 0, opConst, 0, opConst, 0xff, 0xff, 3, opPrefix, opMemoryFill, 0, opBranch, 0, opEnd},
			100 * time.Millisecond, []string{"timeout of 100ms"},
		},
		// Two to the power of the event's size calls, and not one loop.
		"branching recursion": {slices.Concat([]byte{opLocalGet, 0, opIf, typeNone}, lessOne, lessOne, []byte{opEnd}), 100 * time.Millisecond, []string{"timeout of 100ms"}},
	} {
		t.Run(name, func(t *testing.T) {
			module := validTiny()
			module.decide = c.decide
			options := plugins.Options{Timeout: c.timeout, CacheDir: t.TempDir()}
			for range 2 { // the second load takes its code from the cache
				m := open(t, plugins.OpenWasm, module.file(t), options)
				wantError(t, <-askLater(t.Context(), m, "", strings.Repeat("x", 100)), c.words...)
			}
		})
	}
}

func TestAWasmTableCannotGrow(t *testing.T) {
	// This module traps unless growing table 0 by one null entry gives -1.
	const opRefNull, opPrefix, opTableGrow, opNotEqual, minusOne = 0xd0, 0xfc, 15, 0x47, 0x7f
	module := validTiny()
	module.decide = append([]byte{
		opRefNull, typeFunction, opConst, 1, opPrefix, opTableGrow, 0,
		opConst, minusOne, opNotEqual, opIf, typeNone, opUnreachable, opEnd,
	}, module.decide...)
	ask(t, open(t, plugins.OpenWasm, module.file(t), plugins.Options{}), "", "")
}

func TestWasmGetsOnlyUTF8(t *testing.T) {
	// This module answers with its event. Field 11 of a decision is Fail, so
	// the outcome's code and message come back in it.
	echo := validTiny()
	echo.decide = []byte{opConst, 0, opLocalGet, 0, opCall, fnReadInput, opConst, 0, opLocalGet, 0, opCall, fnWriteOutput}
	event := &policy.Event{Outcome: &policy.Outcome{Message: "caf\xe9"}}
	d, err := open(t, plugins.OpenWasm, echo.file(t), plugins.Options{}).Decide(t.Context(), event)
	must(t, err)
	if got, kept := d.GetFail().GetMessage(), event.GetOutcome().GetMessage(); got != "caf\uFFFD" || kept != "caf\xe9" {
		t.Errorf("the module got %q, and the caller's event now has %q", got, kept)
	}
}

func TestWasmSeesNothingOfItsHost(t *testing.T) {
	t.Setenv("TOKEN", "hush")
	secret := write(t, filepath.Join(t.TempDir(), "secret"), []byte("hush"), 0o600)
	m := wasmHost.open(t, plugins.Options{})
	if got := ask(t, m, "env", "") + ask(t, m, "args", ""); got != "" {
		t.Errorf("it sees the variables or arguments %q", got)
	}
	for _, path := range []string{secret, unrulySource} {
		if got := ask(t, m, "read", path); !strings.HasPrefix(got, "open ") {
			t.Errorf("reading %s gave %q", path, got)
		}
	}
	// WASI cannot make a socket: it has only those that are handed in.
	if got := ask(t, m, "descriptors", ""); got != "[]" {
		t.Errorf("it holds the descriptors %s beside the standard three", got)
	}
}

func TestWasmThatNeedsMoreMemoryToStartIsRefused(t *testing.T) {
	_, err := plugins.OpenWasm(t.Context(), unrulyWasm(t), plugins.Options{CacheDir: shared, Memory: 1 << 20})
	wantError(t, err, "memory limit of 1 MiB", "raise `memory`")
}

func TestASlowLeakInWasmFailsNoCall(t *testing.T) {
	m := wasmHost.open(t, plugins.Options{Memory: 32 << 20})
	for range 64 {
		ask(t, m, "leak", "")
	}
}

func TestStuckWasmCallsCostOnlyThemselves(t *testing.T) {
	const stuck = 20 // more than there can be instances
	var log logs
	m := wasmHost.open(t, plugins.Options{Log: log.logger(), Timeout: 250 * time.Millisecond})
	var results []<-chan error
	for range stuck {
		results = append(results, askLater(t.Context(), m, "sleep", "1h"))
	}
	log.await(t, "sleeping", 2)
	ask(t, m, "id", "")
	for _, result := range results {
		wantError(t, <-result, "timeout of 250ms")
	}
}

func TestAWasmDecisionDoesNotWaitForOneThatLoops(t *testing.T) {
	var log logs
	m := wasmHost.open(t, plugins.Options{Log: log.logger(), Timeout: time.Hour})
	askLater(t.Context(), m, "loop", "")
	log.await(t, "looping", 1)
	ask(t, m, "id", "")
}

func TestTheWasmPoolIsBounded(t *testing.T) {
	path := unrulyWasm(t)
	synctest.Test(t, func(t *testing.T) {
		var log logs
		m := open(t, plugins.OpenWasm, path, plugins.Options{Log: log.logger(), Timeout: time.Hour, Memory: 1 << 30})
		for range 20 {
			askLater(t.Context(), m, "sleep", "1h")
		}
		// The fake clock moves only once the pool has started all that it will.
		time.Sleep(time.Minute)
		if got := log.count("sleeping"); got != 16 {
			t.Errorf("%d instances run", got)
		}
	})
}

func cachedCode(tb testing.TB, cache string) []string {
	tb.Helper()
	files, err := filepath.Glob(filepath.Join(cache, "wasm", "*", "code", "*", "*"))
	must(tb, err)
	return files
}

func TestWasmIsCompiledOnceForEachDigest(t *testing.T) {
	cache := t.TempDir()
	open(t, plugins.OpenWasm, validTiny().file(t), plugins.Options{CacheDir: cache})
	file, longAgo := cachedCode(t, cache)[0], time.Unix(1e9, 0)
	must(t, os.Chtimes(file, longAgo, longAgo))
	open(t, plugins.OpenWasm, validTiny().file(t), plugins.Options{CacheDir: cache})
	if info, err := os.Stat(file); err != nil || !info.ModTime().Equal(longAgo) || len(cachedCode(t, cache)) != 1 {
		t.Errorf("the second load wrote code again (%v)", err)
	}
}

func TestAnUnwritableCacheOnlyWarns(t *testing.T) {
	var log logs
	notAFolder := write(t, filepath.Join(t.TempDir(), "file"), nil, 0o600)
	ask(t, open(t, plugins.OpenWasm, validTiny().file(t), plugins.Options{CacheDir: notAFolder, Log: log.logger()}), "", "")
	if log.count("cannot cache") != 1 {
		t.Error("no warning")
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	cache := t.TempDir()
	for i := range 20 {
		module := validTiny()
		module.data += strconv.Itoa(i)
		open(t, plugins.OpenWasm, module.file(t), plugins.Options{CacheDir: cache})
	}
	if got := len(cachedCode(t, cache)); got != 16 {
		t.Errorf("the cache holds %d modules", got)
	}
}
