package policies_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

func TestUnknownName(t *testing.T) {
	if p := policies.New("nosuch"); p != nil {
		t.Errorf("got %v", p)
	}
}

func TestLoadsWithoutSettings(t *testing.T) {
	for _, name := range policies.Names() {
		m := group{use: name, blind: true}.compiledIn(t).Manifest()
		if m.GetName() != name || m.GetSummary() == "" || len(m.GetProblems()) > 0 || m.GetNeedsMounts() != (name == "mountcheck" || name == "diskcheck" || name == "health") {
			t.Errorf("%s: %v", name, m)
		}
		if len(m.GetHooks()) == 0 && len(m.GetWarnings()) == 0 {
			t.Errorf("%s does nothing and does not say so", name)
		}
	}
}

func TestBadSettingIsNamed(t *testing.T) {
	for _, c := range []struct{ use, settings, path string }{
		{"retry", `"attempts": 0`, "attempts"},
		{"retry", `"attempts": 33`, "attempts"},
		{"retry", `"codes": []`, "codes"},
		{"retry", `"codes": ["Unavalable"]`, "codes.0"},
		{"retry", `"codes": ["Unimplemented"]`, "codes"},
		{"retry", `"message": "("`, "message"},
		{"retry", `"backoff": "2s", "maxBackoff": "1s"`, "maxBackoff"},
		{"rollback", `"force": true`, "force"},
		{"readonly", `"block": "deny"`, "block"},
		{"republish", `"onFailure": "succeed", "maxStale": "0s"`, "maxStale"},
		{"nodeid", `"aliases": [{"to": "a"}]`, "aliases.0.from"},
		{"nodeid", `"aliases": [{"from": "(", "to": "a"}]`, "aliases.0.from"},
		{"nodeid", `"aliases": [{"from": "a"}]`, "aliases.0.to"},
		{"nodeid", `"aliases": [{"from": "(a)", "to": "$2"}]`, "aliases.0.to"},
		{"nodeid", `"aliases": [{"from": "(a)", "to": "$1x"}]`, "aliases.0.to"},
		{"nodeid", `"aliases": [{"from": "(a)", "to": "${name}"}]`, "aliases.0.to"},
		{"nodeid", `"codes": ["Unavailable"]`, "codes"},
		{"nodeid", `"gone": {}`, "gone"},
		{"nodeid", `"gone": {"message": ""}`, "gone"},
		{"attachments", `"reassertEvery": "0s"`, "reassertEvery"},
		{"attachlimit", `"max": 0`, "max"},
		{"attachlimit", `"reserve": -1`, "reserve"},
		{"errors", `"rules": [{"codes": "Internal"}]`, "rules.0.to"},
		{"errors", `"rules": [{"methods": "CreateVolume", "message": "x", "to": "Unavalable"}]`, "rules.0.to"},
		{"errors", `"rules": [{"codes": "Internal", "to": "OK"}]`, "rules.0.to"},
		{"errors", `"rules": [{"methods": "CreateVolume", "message": "x", "to": "OK"}]`, "rules.0.to"},
		{"errors", `"rules": [{"codes": "Aborted", "to": "Internal"}]`, "rules.0.to"},
		{"errors", `"rules": [{"methods": "CreateVolume", "codes": "Aborted", "to": "ResourceExhausted"}]`, "rules.0.to"},
		{"errors", `"rules": [{"methods": [], "to": "Aborted"}]`, "rules.0.methods"},
		{"errors", `"rules": [{"methods": ["CreateVolum"], "to": "Aborted"}]`, "rules.0.methods.0"},
		{"deadline", `"timeout": "0s"`, "timeout"},
		{"limits", `"concurrency": 1.5`, "concurrency"},
		{"limits", `"cooldown": {"codes": "Internal"}`, "cooldown.for"},
		{"limits", `"cooldown": {"for": "1s"}`, "cooldown"},
		{"mountcheck", `"expect": "disk"`, "expect"},
		{"health", `"every": "10ms"`, "every"},
		{"hold", `"after": 0`, "after"},
		{"hold", `"crashes": 9`, "crashes"},
		{"hold", `"for": "0s"`, "for"},
		{"diskcheck", `"identity": "warn"`, "identity"},
		{"confirm", `"for": "13h"`, "for"},
		{"lists", `"timeout": "0s"`, "timeout"},
		{"lists", `"pageSize": 3`, "pageSize"},
	} {
		problems := group{use: c.use, settings: c.settings}.compiledIn(t).Manifest().GetProblems()
		if len(problems) != 1 || strings.Join(problems[0].GetPath(), ".") != c.path {
			t.Errorf("%s {%s}: got %v, want one problem at %s", c.use, c.settings, problems, c.path)
		}
	}
}

func TestNeedsFollowSettings(t *testing.T) {
	for _, c := range []struct{ use, settings, want string }{
		{"retry", `"attempts": 1`, "warning"},
		{"rollback", ``, "warning"},
		{"hold", `"after": 5`, "warning"},
		{"confirm", ``, ""},
		{"readonly", ``, ""},
		{"readonly", `"verify": true`, "mounts"},
		{"republish", `"onFailure": "keep", "maxStale": "10m", "minInterval": "0s"`, ""},
		{"republish", `"maxStale": "1h"`, "warning"},
		{"republish", `"onFailure": "succeed"`, "mounts"},
		{"republish", `"minInterval": "1h"`, "mounts"},
		{"republish", `"onFailure": "succeed", "minInterval": "1h"`, "mounts warning"},
		{"nodeid", `"aliases": {"from": "(?P<id>a)", "to": "$$${id}"}`, "NODE_ID"},
		{"nodeid", `"gone": {"message": "x"}`, "NODE_ID SUCCEED"},
		{"nodeid", `"gone": {"codes": "NotFound"}`, "NODE_ID SUCCEED warning"},
		{"errors", `"rules": {"codes": "Internal", "to": "Unavailable"}`, ""},
		{"errors", `"rules": {"message": "x", "to": "OK"}`, "SUCCEED"},
		{"errors", `"rules": {"methods": "DeleteVolume", "message": "x", "to": "OK"}`, "SUCCEED"},
		{"errors", `"rules": {"methods": "NodeUnpublishVolume", "message": "x", "to": "OK"}`, "mounts"},
		{"errors", `"rules": {"methods": "NodeUnstageVolume", "to": "NotFound"}`, "mounts"},
		{"errors", `"rules": {"methods": "ControllerUnpublishVolume", "to": "NotFound"}`, "SUCCEED"},
		{"errors", `"rules": {"methods": "DeleteVolume", "to": "NotFound"}`, ""},
		{"limits", `"concurrency": 1, "perNode": 2`, "warning"},
	} {
		m := group{use: c.use, settings: c.settings, blind: true}.compiledIn(t).Manifest()
		var got []string
		for _, grant := range m.GetGrants() {
			got = append(got, grant.String())
		}
		if m.GetNeedsMounts() {
			got = append(got, "mounts")
		}
		if len(m.GetWarnings()) > 0 {
			got = append(got, "warning")
		}
		if strings.Join(got, " ") != c.want || len(m.GetProblems()) > 0 {
			t.Errorf("%s {%s}: got %q %v, want %q", c.use, c.settings, got, m.GetProblems(), c.want)
		}
	}
}

func TestReadmesCoverEverySetting(t *testing.T) {
	index := readme(t, ".")
	for _, name := range policies.Names() {
		if !strings.Contains(index, fmt.Sprintf("(%s/README.md)", name)) {
			t.Errorf("the index does not link to %s", name)
		}
		page := readme(t, name)
		for _, key := range keys("", group{use: name}.compiledIn(t).Manifest().GetSettings()) {
			if !strings.Contains(page, "| `"+key+"` |") {
				t.Errorf("the README of %s has no row for %s", name, key)
			}
		}
	}
}

func readme(t *testing.T, dir string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// keys returns the dotted name of every setting that is not an object.
func keys(prefix string, settings []*policy.Setting) []string {
	var names []string
	for _, s := range settings {
		if len(s.GetFields()) == 0 {
			names = append(names, prefix+s.GetKey())
		}
		names = slices.Concat(names, keys(prefix+s.GetKey()+".", s.GetFields()))
	}
	return names
}
