package journal

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

func emptyBook(t *testing.T) *Book {
	j := New(Discard{}, nil, "boot", slog.New(slog.DiscardHandler))
	t.Cleanup(func() { _ = j.Close() })
	return j.Book("driver")
}

func TestTraitsFollowEveryChange(t *testing.T) {
	book, random := emptyBook(t), rand.New(rand.NewPCG(1, 0))
	changes := []Transition{Succeeded{Success: Success{At: later, WritableDevice: "8:1"}, Sent: Sent{Details: Details{AccessType: policy.AccessType_BLOCK}}}}
	for _, row := range transitionRows() {
		changes = append(changes, row.change)
	}
	var seen [traits]int
	for range 5000 {
		key := Key{[]method.Subject{method.Stage, method.Publish}[random.IntN(2)], fmt.Sprint("v", random.IntN(2)), fmt.Sprint("/", random.IntN(3))}
		book.Apply(key, changes[random.IntN(len(changes))])
		for trait := range traits {
			name := trait.under(&Record{Key: key})
			want := slices.DeleteFunc(book.All(), func(r Record) bool { return !trait.of(&r) || trait.under(&r) != name })
			got := slices.Collect(book.With(trait, name))
			if len(got) != len(want) || slices.ContainsFunc(got, func(r Record) bool { return !trait.of(&r) }) {
				t.Fatalf("trait %d: got %v, want %v", trait, got, want)
			}
			seen[trait] += len(got)
		}
	}
	if slices.Contains(seen[:], 0) {
		t.Errorf("a trait never came up: %v", seen)
	}
}

func TestEachMissesNoRecordWhileOthersGo(t *testing.T) {
	book := emptyBook(t)
	key := func(name string) Key { return Key{method.Publish, "v", name} }
	for _, name := range []string{"a", "b", "c", "d"} {
		book.Apply(key(name), Succeeded{Success: Success{At: later}})
	}
	got := ""
	for r := range book.Each("v") {
		got += r.Location
		book.Apply(r.Key, TornDown{})
		book.Apply(key("c"), TornDown{})
	}
	if got != "abd" || book.Len() != 0 {
		t.Errorf("got %q, and %d records are left", got, book.Len())
	}
}
