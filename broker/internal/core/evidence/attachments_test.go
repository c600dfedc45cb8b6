package evidence

import (
	"fmt"
	"testing"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

type listedAttachments struct {
	VolumeAttachments
	entries []*policy.Attachment
	known   bool
}

func (l listedAttachments) HasToken() bool                          { return l.known }
func (l listedAttachments) Listing() ([]*policy.Attachment, string) { return l.entries, "" }

func TestTheClustersAttachmentsAreMergedWithTheJournal(t *testing.T) {
	type entries = []*policy.Attachment
	on := func(volume, node string, deleting bool) *policy.Attachment {
		return &policy.Attachment{VolumeId: volume, NodeId: node, Deleting: deleting}
	}
	for name, row := range map[string]struct {
		cluster listedAttachments
		age     time.Duration
		want    string
	}{
		"the journal alone":         {listedAttachments{}, time.Hour, "v@a confirmed;"},
		"both":                      {listedAttachments{entries: entries{on("w", "a", false), on("v", "a", false)}, known: true}, time.Hour, "v@a confirmed;w@a;"},
		"being deleted":             {listedAttachments{entries: entries{on("v", "a", true)}, known: true}, time.Hour, "v@a;"},
		"live under another name":   {listedAttachments{entries: entries{on("v", "a", false), on("v", "a", true)}, known: true}, time.Hour, "v@a confirmed;"},
		"detached by another":       {listedAttachments{entries: entries{on("v", "b", false)}, known: true}, time.Hour, "v@b;"},
		"too new to show":           {listedAttachments{known: true}, 0, "v@a confirmed;"},
		"a PV that cannot be told":  {listedAttachments{entries: entries{on("", "a", false)}, known: true}, time.Hour, "v@a confirmed;"},
		"such a PV on another node": {listedAttachments{entries: entries{on("", "b", false)}, known: true}, time.Hour, ""},
	} {
		c := Source{VolumeAttachments: row.cluster, Instances: struct{ wire.Instances }{}}
		merged := c.merge(row.cluster.entries, row.cluster.known, []journal.Record{
			{Key: journal.Key{Subject: method.Attach, Volume: "v", Location: "a"}, Success: journal.Success{At: time.Now().Add(-row.age)}},
			{Key: journal.Key{Subject: method.Stage, Volume: "v", Location: "/stage"}, Success: journal.Success{At: time.Now()}},
		})
		got := ""
		for _, a := range merged {
			got += fmt.Sprintf("%s@%s%s;", a.VolumeId, a.NodeId, map[bool]string{true: " confirmed"}[a.ConfirmedMs != 0])
		}
		if got != row.want {
			t.Errorf("%s: got %q, want %q", name, got, row.want)
		}
	}
}
