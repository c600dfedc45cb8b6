package chain

import (
	"fmt"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

type manifest struct{ *policy.Manifest }

func (m manifest) Configure(*policy.Setup) *policy.Manifest { return m.Manifest }
func (manifest) Decide(*policy.Event) *policy.Decision      { return nil }

func load(t *testing.T, m *policy.Manifest, match config.Match) Policy {
	t.Helper()
	module, err := plugins.OpenBuiltin(manifest{m}, plugins.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return Policy{Name: "p", Module: module, Match: match}
}

func hooking(methods ...string) *policy.Manifest {
	return &policy.Manifest{Hooks: []*policy.Hook{{Methods: methods, Before: true}}}
}

func TestSelect(t *testing.T) {
	type values = map[string][]string
	request := &policy.Request{
		VolumeId: "projects/p/vol-1", AccessMode: policy.AccessMode_SINGLE_NODE_WRITER, VolumeContext: map[string]string{"ns": "team-a"},
	}
	for name, c := range map[string]struct {
		match config.Match
		want  bool
	}{
		"no keys":              {config.Match{}, true},
		"another method":       {config.Match{Methods: []string{policy.NodeStageVolume}}, false},
		"any value":            {config.Match{VolumeIDs: []string{"x", "*/vol-*"}}, true},
		"the whole text":       {config.Match{VolumeIDs: []string{"vol-1"}}, false},
		"ends do not overlap":  {config.Match{VolumeIDs: []string{"projects/p/vol-1*1"}}, false},
		"a mode":               {config.Match{AccessModes: []policy.AccessMode{policy.AccessMode_MULTI_NODE_READER_ONLY}}, false},
		"a context value":      {config.Match{VolumeContext: values{"ns": {"team-*"}}}, true},
		"all keys":             {config.Match{VolumeIDs: []string{"*"}, VolumeContext: values{"ns": {"other"}}}, false},
		"an absent key":        {config.Match{VolumeContext: values{"pod": {"*"}}}, false},
		"an absent filesystem": {config.Match{FsTypes: []string{"*"}}, false},
	} {
		chain := New([]Policy{load(t, hooking(policy.NodePublishVolume), c.match)}, nil)
		if got := len(chain.Select(method.Find(policy.NodePublishVolume), request)) == 1; got != c.want {
			t.Errorf("%s: selected %v", name, got)
		}
	}
}

func TestAHookWithAccessModesAsksOnlyForThose(t *testing.T) {
	const reader, writer = policy.AccessMode_MULTI_NODE_READER_ONLY, policy.AccessMode_SINGLE_NODE_WRITER
	publish := []string{policy.NodePublishVolume}
	p := load(t, &policy.Manifest{Hooks: []*policy.Hook{
		{Methods: publish, Before: true, Facts: []policy.Fact{policy.Fact_PAST}},
		{Methods: publish, Before: true, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_MOUNTS}, AccessModes: []policy.AccessMode{reader}},
	}}, config.Match{})
	l := link(&p, method.Find(policy.NodePublishVolume))
	for _, c := range []struct {
		at    Moment
		mode  policy.AccessMode
		facts Facts
	}{
		{Before, reader, 1<<policy.Fact_PAST | 1<<policy.Fact_MOUNTS},
		{Before, writer, 1 << policy.Fact_PAST},
		{AfterSuccess, reader, 1 << policy.Fact_MOUNTS},
		{AfterSuccess, writer, 0},
		{AfterFailure, reader, 0},
	} {
		if facts, asked := l.Wants(c.at, c.mode); facts != c.facts || asked != (c.facts != 0) {
			t.Errorf("moment %d, %s: asked %v with facts %b, want %b", c.at, c.mode, asked, facts, c.facts)
		}
	}
}

func TestCheck(t *testing.T) {
	ext4, gp3 := []string{"ext4"}, map[string][]string{"type": {"gp3"}}
	for name, c := range map[string]struct {
		manifest *policy.Manifest
		match    config.Match
		want     string
	}{
		"a key from a record": {hooking(policy.NodeUnpublishVolume), config.Match{FsTypes: ext4}, ""},
		"a key never carried": {hooking(policy.DeleteVolume), config.Match{FsTypes: ext4}, "[match fsTypes] can never match"},
		"no method in common": {hooking(policy.DeleteVolume), config.Match{Methods: []string{policy.Probe}}, "name one of DeleteVolume"},
		"keys never together": {
			hooking(policy.CreateVolume, policy.DeleteVolume), config.Match{VolumeIDs: ext4, Parameters: gp3}, "[match] can never match",
		},
		"an unknown method": {hooking("NodePublish"), config.Match{}, "unknown method NodePublish"},
		"mounts":            {&policy.Manifest{NeedsMounts: true}, config.Match{}, "seesMounts: true"},
		"a grant":           {&policy.Manifest{Grants: []policy.Grant{policy.Grant_NODE_ID}}, config.Match{}, "add nodeId to its grants"},
		"a later fact":      {&policy.Manifest{Hooks: []*policy.Hook{{Facts: []policy.Fact{99}}}}, config.Match{}, "upgrade csiward"},
		"a setting":         {&policy.Manifest{Problems: []*policy.Problem{{Path: []string{"a"}, Message: "bad"}}}, config.Match{}, "[settings a] bad"},
	} {
		problems := Check(load(t, c.manifest, c.match), false)
		if got := fmt.Sprint(problems); !strings.Contains(got, c.want) || len(problems) != min(len(c.want), 1) {
			t.Errorf("%s: got %s, want %q", name, got, c.want)
		}
	}
}
