package config_test

import (
	"os"
	"regexp"
	"testing"
)

func TestSchemaAndParserAgreeOnRules(t *testing.T) {
	page, err := os.ReadFile("../../../docs/writing-policies.md")
	if err != nil {
		t.Fatal(err)
	}
	good := map[string]bool{}
	for _, block := range regexp.MustCompile("(?s)```yaml[^\n]*\n(?:policies:\n)?(- name: .*?)```").FindAllStringSubmatch(string(page), -1) {
		good["policies:\n"+block[1]] = true
	}
	if len(good) == 0 {
		t.Fatal("the page has no rules")
	}
	for rule, valid := range map[string]bool{
		"methods: Node*, after: failure, retry: true":                                                        true,
		"methods: Probe, after: failure, retry: {attempts: {cel: a}, delay: 1s}, replaceError: {code: 5}":    true,
		"methods: Probe, when: {cel: a}, readonly: {cel: a}, addMountFlags: [a, {cel: b}], report: {cel: c}": true,
		"methods: Probe, removeMountFlags: {cel: a}, setVolumeContext: {cel: a}":                             true,
		"methods: Probe, after: success, setReply: {volume.accessible_topology: [{segments: {a: b}}]}":       true,
		"report: a":                                              false,
		"methods: Probe":                                         false,
		"methods: Prob, report: a":                               false,
		"methods: Probe, reprot: a":                              false,
		"methods: Probe, reject: {message: a}":                   false,
		"methods: Probe, fail: {code: Internal}":                 false,
		"methods: Probe, after: success, readonly: true":         false,
		"methods: Probe, after: failure, retry: {attempts: 0}":   false,
		"methods: Probe, setParameters: {a: {cell: b}}":          false,
		"methods: Probe, after: success, setReply: {node_id: a}": false,
	} {
		good["policies: [{rules: [{"+rule+"}]}]"] = valid
	}
	validate := validator(t)
	for text, valid := range good {
		_, parseErr := parse(text, addresses())
		if schemaErr := validate(text); (parseErr == nil) != valid || (schemaErr == nil) != valid {
			t.Errorf("%s\nshould be valid: %t\nparser: %v\nschema: %v", text, valid, parseErr, schemaErr)
		}
	}
}
