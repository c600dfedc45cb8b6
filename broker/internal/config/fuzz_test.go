package config_test

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/config"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"", "policies: [retry, retry]", "\ufeff---\r\npolicies: []\r\n...\r\n", "\xff\xfea\x00:\x00 \x001\x00", "a: &a [*a]", "a:\n\tb: 1",
		"x-a: &a {mode: off}\npolicies: [{<<: *a, wasm: a.wasm.gz, settings: {a: [0123, 1e3, ~, {b: 2024-01-02}]}}]",
		`{"drivers": [{"listen": "unix://a/b", "instances": ["/c/[a-z]*"]}, null]}`,
	} {
		f.Add(seed)
	}
	f.Add(edited(f, "", ""))
	for _, m := range append(shapeMistakes(), valueMistakes()...) {
		f.Add(edited(f, m.from, m.to))
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parse(text, addresses())
		stateDir := config.StateDirOf([]byte(text), addresses())
		if err != nil {
			checkProblems(t, err)
			return
		}
		equal(t, stateDir, c.StateDir)
		if len(c.Drivers) == 0 {
			t.Error("a good config has no driver")
		}
		for _, d := range c.Drivers {
			checkDriver(t, d)
		}
	})
}

func checkProblems(t *testing.T, err error) {
	t.Helper()
	problems, _ := errors.AsType[config.Problems](err)
	if len(problems) == 0 {
		t.Fatalf("the error is not a list of problems: %v", err)
	}
	for _, p := range problems {
		if p.Message == "" || p.File == "" && p.Key == "" || strings.ContainsFunc(p.String(), func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("not a located line of plain text: %q", p)
		}
	}
}

func checkDriver(t *testing.T, d config.Driver) {
	t.Helper()
	if !filepath.IsAbs(d.Listen) || len(d.Listen) > 107 || len(d.Instances) == 0 || d.WaitForDriver <= 0 {
		t.Errorf("a driver that cannot serve: %+v", d)
	}
	names := map[string]bool{"": true}
	for _, p := range d.Policies {
		if names[p.Name] || p.Use+p.Wasm+p.Exec == "" && p.Rules == nil || p.SettingsJSON != "" && !json.Valid([]byte(p.SettingsJSON)) {
			t.Errorf("a policy that cannot load: %+v", p)
		}
		names[p.Name] = true
	}
}
