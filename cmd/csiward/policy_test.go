package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/csiward/csiward/policies"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func writeText(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

var fenced = regexp.MustCompile("(?ms)^```(\\w+)(?: (file|append)=(\\S+))?\n(.*?)^```$")

func runPolicy(t *testing.T, args ...string) (output string, code int) {
	t.Helper()
	var out strings.Builder
	code = run(t.Context(), append([]string{"policy"}, args...), &out, &out)
	return out.String(), code
}

func TestEveryBuiltinPassesItsCases(t *testing.T) {
	for _, name := range policies.Names() {
		if output, code := runPolicy(t, "test", name, "../../policies/"+name+"/cases.yaml"); code != 0 {
			t.Error(output)
		}
	}
}

func TestTheCasesPagesExamplesPass(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cases.yaml")
	blocks := fenced.FindAllStringSubmatch(readText(t, "../../docs/testing-policies.md"), -1)
	writeText(t, file, blocks[0][4])
	output, _ := runPolicy(t, "test", "rollback", file, "-v")
	wantText(t, output, "the driver gets NodeUnpublishVolume (undo) and answers OK", "1 passed, 0 failed")
	writeText(t, file, blocks[1][4])
	output, _ = runPolicy(t, "test", "republish", file)
	wantText(t, output, "1 passed, 0 failed")
}

func TestPolicyListAndInspect(t *testing.T) {
	output, _ := runPolicy(t, "list")
	for _, name := range policies.Names() {
		wantText(t, "\n"+output, "\n"+name+": ")
	}
	wantText(t, strings.Join(strings.Fields(output), " "), "attempts int 3 ", "rules[].to code - ", "onFailure keep|succeed keep ")

	output, _ = runPolicy(t, "list", "-o", "json")
	var listed struct{ Policies []struct{ Name string } }
	if err := json.Unmarshal([]byte(output), &listed); err != nil || len(listed.Policies) != len(policies.Names()) || strings.Contains(output, "null") {
		t.Errorf("%v in:\n%s", err, output)
	}

	output, _ = runPolicy(t, "inspect", "nodeid", "--settings", "gone: {message: no such machine}")
	wantText(t, strings.Join(strings.Fields(output), " "), "Version: that of csiward", "built-in, ABI 1", "Grants: nodeId, succeed",
		"ControllerUnpublishVolume after-failure ATTACHMENTS, REPORTED_ATTACHMENT")
	output, _ = runPolicy(t, "inspect", "retry", "--settings", "atempts: 2")
	wantText(t, output, `atempts: unknown setting "atempts"; did you mean "attempts"?`, "every TEARDOWN call")
}

func TestPolicyCommandsRefuseWithTheFix(t *testing.T) {
	const cases = "../../policies/retry/cases.yaml"
	disguised := filepath.Join(t.TempDir(), "script.wasm")
	if err := os.WriteFile(disguised, []byte("#!/bin/sh\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	for command, want := range map[string]string{
		"tset":                                   `unknown command "tset"`,
		"new":                                    "usage: csiward policy new DIR",
		"new " + t.TempDir() + " --lang zig":     "use go or rust",
		"build .":                                "-o is missing",
		"test retyr " + cases:                    `did you mean "retry"?`,
		"test . " + cases:                        "csiward policy build . -o",
		"test " + cases + " retry":               "name the module first",
		"test gone.wasm " + cases:                "no such file",
		"test retry gone.yaml":                   "check the path",
		"test retry " + cases + " --run nothing": "no case in",
		"test retry " + cases + " --run (":       `put \ before`,
		"inspect main.go":                        "not a Wasm module",
		"inspect " + disguised:                   "not a Wasm module but a program",
		"inspect retry --settings [":             "not valid YAML",
	} {
		if output, code := runPolicy(t, strings.Fields(command)...); code != 1 || !strings.Contains(output, want) {
			t.Errorf("policy %s: exit %d, want 1 and %q in:\n%s", command, code, want, output)
		}
	}
}
