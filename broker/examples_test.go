package broker_test

import (
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/policies"
)

var (
	yamlBlock = regexp.MustCompile("(?ms)^ *```ya?ml\\b[^\n]*\n(.*?)^ *```")
	// A config has one of these at the top; a manifest has them only further in.
	configKey  = regexp.MustCompile(`(?m)^(drivers|policies|stateDir|httpEndpoint|bypass):`)
	policyList = regexp.MustCompile(`(?m)\A(#.*\n)*- (name: .*\n  )?\{?(profile|rules|use|wasm|exec):`)
)

// configsIn returns the configs in a page by line. A bare list of policies is one.
func configsIn(page string) map[int]string {
	configs := map[int]string{}
	for _, at := range yamlBlock.FindAllStringSubmatchIndex(page, -1) {
		block, line := page[at[2]:at[3]], 1+strings.Count(page[:at[0]], "\n")
		indent := block[:len(block)-len(strings.TrimLeft(block, " "))]
		block = strings.ReplaceAll("\n"+block, "\n"+indent, "\n")[1:]
		if policyList.MatchString(block) {
			configs[line] = "policies:\n" + block
		} else if configKey.MatchString(block) {
			configs[line] = block
		}
	}
	return configs
}

func TestEveryConfigInTheDocsAndExamplesLoads(t *testing.T) {
	configs := map[string]string{}
	must(t, filepath.WalkDir("..", func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() && slices.Contains([]string{".git", "testdata", "target", "bin"}, e.Name()) {
			return fs.SkipDir
		}
		example, _ := filepath.Match("../deploy/examples/*.yaml", path)
		if !example && filepath.Ext(path) != ".md" {
			return nil
		}
		text, err := os.ReadFile(path)
		if example {
			configs[path] = string(text)
			return err
		}
		for line, block := range configsIn(string(text)) {
			configs[fmt.Sprintf("%s:%d", path, line)] = block
		}
		return err
	}))
	if len(configs) < len(policies.Names()) {
		t.Fatalf("found only %d configs, though each built-in has a README", len(configs))
	}
	for where, text := range configs {
		if err := loadBuiltins(t, text); err != nil {
			t.Errorf("%s:\n%v", where, err)
		}
	}
	if loadBuiltins(t, "policies: [{use: retry, settings: {atempts: 1}}]") == nil {
		t.Error("a misspelt setting passes this check")
	}
}

// loadBuiltins checks a policy that names a module's file as far as parsing. Text may be a profile too.
func loadBuiltins(t *testing.T, text string) error {
	t.Helper()
	flags := config.Flags{Endpoint: "/example/front.sock", CSIAddress: "/example/driver.sock", SeesMounts: true}
	profile := func(path string) ([]byte, error) { return []byte("title: Any\ndrivers: " + filepath.Base(path)), nil }
	if strings.HasPrefix(text, "title:") {
		own := []byte(text)
		text, profile = "profiles: [own.yaml]", func(string) ([]byte, error) { return own, nil }
	}
	c, err := config.ParseWith(profile, "config.yaml", []byte(text), flags)
	if err != nil {
		return err
	}
	for i := range c.Drivers {
		c.Drivers[i].Policies = slices.DeleteFunc(c.Drivers[i].Policies, func(p config.Policy) bool { return p.Wasm+p.Exec != "" })
	}
	loaded := modules.NewPool("", slog.New(slog.DiscardHandler)).Load(t.Context(), c, modules.Options{Off: true})
	defer loaded.Release()
	if problems := loaded.Problems(func(*modules.Driver, *modules.Policy) bool { return false }); len(problems) > 0 {
		return problems
	}
	return nil
}
