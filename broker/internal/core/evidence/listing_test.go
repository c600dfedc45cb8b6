package evidence

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

func newBook(cleanup func(func())) *journal.Book {
	j := journal.New(journal.Discard{}, nil, "boot", slog.New(slog.DiscardHandler))
	cleanup(func() { _ = j.Close() })
	return j.Book("driver")
}

func record(book *journal.Book, subject method.Subject, volume, node string, age time.Duration) {
	book.Apply(journal.Key{Subject: subject, Volume: volume, Location: node}, journal.Assumed{Success: journal.Success{At: time.Now().Add(-age)}})
}

func (s Source) pass(size int) (pages [][]*policy.Attachment) {
	for token := ""; ; {
		p := s.page(token, size)
		if pages, token = append(pages, p.Entries), p.NextToken; token == "" {
			return pages
		}
	}
}

func TestThePagesAreFullAndTogetherHoldEveryAttachment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		book, cluster := newBook(t.Cleanup), listedAttachments{known: rapid.Bool().Draw(t, "known")}
		node := rapid.SampledFrom([]string{"a", "b"})
		if cluster.known && rapid.Bool().Draw(t, "a volume that cannot be told") {
			cluster.entries = []*policy.Attachment{{NodeId: "a"}, {NodeId: "a"}}
		}
		for i := range 12 {
			volume := fmt.Sprintf("v%02d", i)
			for range rapid.IntRange(0, 2).Draw(t, "records") {
				subject := rapid.SampledFrom([]method.Subject{method.Attach, method.Stage}).Draw(t, "subject")
				record(book, subject, volume, node.Draw(t, "node"), rapid.SampledFrom([]time.Duration{0, time.Hour}).Draw(t, "age"))
				book.VolumesAfter("", 1) // so that a stale order would show
			}
			for n := rapid.IntRange(0, 2).Draw(t, "listed"); cluster.known && n > 0; n-- {
				cluster.entries = append(cluster.entries, &policy.Attachment{VolumeId: volume, NodeId: node.Draw(t, "node")})
			}
		}
		s := Source{Book: book, VolumeAttachments: cluster, Instances: struct{ wire.Instances }{}}
		size := rapid.IntRange(1, 13).Draw(t, "size")
		pages := s.pass(size)
		for i, page := range pages {
			volumes := len(slices.CompactFunc(slices.Clone(page), func(a, b *policy.Attachment) bool { return a.VolumeId == b.VolumeId }))
			if volumes > size || volumes < size && i < len(pages)-1 || volumes == 0 && i > 0 {
				t.Errorf("page %d of %d has %d volumes", i+1, len(pages), volumes)
			}
		}
		same := func(a, b *policy.Attachment) bool {
			return a.VolumeId == b.VolumeId && a.NodeId == b.NodeId && a.ConfirmedMs == b.ConfirmedMs
		}
		if !slices.EqualFunc(slices.Concat(pages...), s.merge(cluster.entries, cluster.known, book.All()), same) {
			t.Error("the pages differ from the whole")
		}
		if slices.ContainsFunc(cluster.entries, func(a *policy.Attachment) bool { return a.ConfirmedMs != 0 }) {
			t.Error("the cluster's own entries were changed")
		}
	})
}

// Allocations stand for work, since they do not depend on the machine's load.
func TestAPassGrowsInProportion(t *testing.T) {
	allocations := func(count int) float64 {
		book, cluster := newBook(t.Cleanup), listedAttachments{known: true}
		for i := range count {
			volume := fmt.Sprintf("v%05d", i)
			record(book, method.Attach, volume, "a", 0)
			cluster.entries = append(cluster.entries, &policy.Attachment{VolumeId: volume, NodeId: "a"})
		}
		s := Source{Book: book, VolumeAttachments: cluster, Instances: struct{ wire.Instances }{}}
		return testing.AllocsPerRun(1, func() { s.pass(20) })
	}
	if few, many := allocations(150), allocations(1500); many > 15*few {
		t.Errorf("ten times the attachments take %.0f times the allocations", many/few)
	}
}
