//go:build rust

package plugins_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// scaffoldRust shares cargo's work between the tests.
func scaffoldRust(tb testing.TB) string {
	tb.Helper()
	if os.Getenv("CARGO_TARGET_DIR") == "" {
		tb.Setenv("CARGO_TARGET_DIR", filepath.Join(shared, "cargo"))
	}
	return scaffold(tb, "rust")
}

func unrulyRust(tb testing.TB) string {
	tb.Helper()
	output := filepath.Join(shared, "unruly-rust.wasm")
	if _, err := os.Stat(output); err != nil {
		dir := scaffoldRust(tb)
		write(tb, filepath.Join(dir, "src", "lib.rs"), read(tb, "testdata/unruly.rs"), 0o600)
		must(tb, plugins.Build(tb.Context(), dir, plugins.BuildOptions{Output: output}))
	}
	return output
}

func TestTheRustScaffoldIsSmallCleanAndDecidesAsGosDoes(t *testing.T) {
	dir := scaffoldRust(t)
	checkScaffolded(t, plugins.OpenWasm, build(t, dir, "m.wasm", false, 300_000))
	// The SDK is a member of the scaffold's workspace, so these cover it too.
	for _, args := range []string{"fmt --all --check", "clippy --quiet --workspace --release --target wasm32-unknown-unknown -- -D warnings"} {
		cargo := exec.CommandContext(t.Context(), "cargo", strings.Fields(args)...)
		cargo.Dir = dir
		if out, err := cargo.CombinedOutput(); err != nil {
			t.Errorf("cargo %s: %v\n%s", args, err, out)
		}
	}
}

func TestARustFailureNamesItsCause(t *testing.T) {
	_, line, _ := strings.Cut(place(t, "testdata/unruly.rs", "the panic line"), ":")
	m := open(t, plugins.OpenWasm, unrulyRust(t), plugins.Options{})
	for how, words := range map[string][]string{
		"panic":   {"panic: the author's words, at src/lib.rs:" + line},
		"recurse": {"runaway recursion", "1 MiB"},
		"hog":     {"memory limit of 64 MiB"},
		"flood":   {"limit of 64 KiB"},
	} {
		wantError(t, <-askLater(t.Context(), m, how, "words"), words...)
		if got := ask(t, m, "echo", "again"); got != "again" {
			t.Errorf("after %s: got %q", how, got)
		}
	}
	hasty := open(t, plugins.OpenWasm, unrulyRust(t), plugins.Options{Timeout: 100 * time.Millisecond})
	wantError(t, <-askLater(t.Context(), hasty, "loop", ""), "timeout of 100ms")
}

// reader is the configure of testdata/unruly.rs, in Go.
type reader struct{ compiledIn }

func (reader) Configure(s *policy.Setup) *policy.Manifest {
	rule := func(s *policy.Settings) string {
		if !s.Has("to") {
			s.Problem("", "needs to")
		}
		to := s.Code("to", "help")
		return fmt.Sprint(to, "/", to.Final())
	}
	n := s.Int("int", 3, "help")
	if n < 4 && s.Has("int") {
		s.Problem("int", "too small")
	}
	values := []string{
		strconv.Itoa(n),
		s.String("string", "x", "help"),
		strings.Join(s.Strings("strings", "help"), ","),
		s.Choice("choice", []string{"keep", "succeed"}, "help"),
		strconv.FormatBool(s.Bool("bool", true, "help")),
		strconv.FormatFloat(s.Number("number", 0.5, "help"), 'f', -1, 64),
	}
	re := s.Regexp("regexp", "help")
	codes := fmt.Sprint(s.Codes("codes", []policy.Code{policy.Code_UNAVAILABLE, policy.Code_ABORTED}, "help"))
	values = append(values,
		strconv.FormatBool(re != nil && re.MatchString("volume gone")),
		strings.ReplaceAll(strings.Trim(codes, "[]"), " ", ","),
		strings.Join(s.Methods("methods", "help"), ","),
		policy.Object(s.Settings, "rule", "help", rule),
		strings.Join(policy.Objects(s.Settings, "rules", "help", rule), ","),
		strconv.FormatInt(s.Size("size", "1Ti", "help"), 10),
	)
	if s.Has("methods") {
		s.Problem("methods", "unwanted")
	}
	for i, micros := range []int64{0, 5, 1_500, 2_500_000, 90_000_000, 600_000_000, 3_600_000_000} {
		values = append(values, fmt.Sprint(s.Duration(fmt.Sprint("maxWait", i), time.Duration(micros)*time.Microsecond, "help").Nanoseconds()))
	}
	return &policy.Manifest{Warnings: values}
}

func TestRustReadsSettingsAsGoDoes(t *testing.T) {
	inputs := []string{"", "null", "{}", "[]", "3", `{"INT": 5, "max_wait_0": "1s"}`, `{"int":5,"Int":6}`, `{"int":null,"Int":6}`, `{"innt":1}`}
	for _, key := range []string{"int", "string", "strings", "choice", "bool", "number", "codes", "methods", "rule", "rules", "maxWait0"} {
		for _, value := range []string{
			`null`, `true`, `"Off"`, `0`, `2`, `" 5 "`, `1.50`, `1e3`, `-1`, `2147483648`, `"NaN"`, `"inf"`, `""`, `"é\ud83d\ude00\n\"\\"`, `"SUCCEED"`,
			`"1H 30m"`, `".5s"`, `"1.s"`, `"1.2.3s"`, `"s"`, `"-0s"`, `"-1s"`, `"+5µs"`, `"3d"`, `"9999999h"`, `"1h5"`,
			`[]`, `["not-found", "canceled", 14, "OK", 17, "nope"]`, `[null, [1], {}]`, `"delete_volume"`, `["delete_volume", "nope"]`,
			`{}`, `{"TO": "aborted"}`, `{"to": [], "too": 1}`, `[{"to": 5}, {"to": "x"}, 7, {"to": "ok"}]`,
		} {
			inputs = append(inputs, fmt.Sprintf(`{%q: %s}`, key, value))
		}
	}
	inputs = append(inputs, `{"regexp": "(?i)VOLUME\\s+gone$"}`, `{"regexp": "^gone"}`, `{"regexp": []}`)
	for size := range strings.SplitSeq("512|1Ti| 1.5 GiB |2gb|1e9|1E+3|1E|.5Mi|0.1Ki|7Ei|8Ei|9223372036854775807|9223372036854775808|1e19|1e-3|-1|1.2.3|.|Gi|1Tx|1é|", "|") {
		inputs = append(inputs, fmt.Sprintf(`{"size": %q}`, size))
	}
	path := unrulyRust(t)
	for _, input := range inputs {
		m, err := plugins.OpenWasm(t.Context(), path, plugins.Options{Config: settings(input), CacheDir: shared})
		must(t, err)
		if d := diff(policy.Configure(reader{}, settings(input), nil), m.Manifest()); d != "" {
			t.Errorf("%s (-Go +Rust):\n%s", input, d)
		}
		must(t, m.Close())
	}
	// Each engine words a bad expression in its own way.
	problems := open(t, plugins.OpenWasm, path, plugins.Options{Config: settings(`{"regexp": "("}`)}).Manifest().GetProblems()
	if len(problems) != 1 || problems[0].GetPath()[0] != "regexp" {
		t.Errorf("got %+v", problems)
	}
}

func BenchmarkDecideWasmRust(b *testing.B) {
	benchmarkDecide(b, open(b, plugins.OpenWasm, unrulyRust(b), plugins.Options{}))
}
