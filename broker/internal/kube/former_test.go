package kube_test

import (
	"strings"
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/plugins/policy"
)

type attachment = storagev1.VolumeAttachment

func inline(a *attachment) {
	a.Spec.Source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: &pv("v").Spec}
}

func TestAttachments(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.put(pv("v"), pv("w"), va("v", "a", "i-a"), but(deleting("x", "b", "i-b"), inline), va("w", "c", "i-c"), va("in-tree", "d", "i-d"),
			va("v", "unsent", ""), but(va("v", "foreign", "i-f"), func(a *attachment) { a.Spec.Attacher = "other" }))
		r.use(config.Kubernetes{Attachments: true})
		entries, _ := r.Attachments("v")
		equal(t, entries, []*policy.Attachment{
			{NodeId: "i-d", NodeName: "d", Attached: true}, {VolumeId: "v", NodeId: "i-a", NodeName: "a", Attached: true},
			{VolumeId: "v", NodeId: "i-b", NodeName: "b", Attached: true, Deleting: true},
		})
		entries, unread := r.Listing()
		equal(t, []bool{unread == "", len(entries) == 4}, []bool{true, true})
	})
}

func TestAllAttachmentsAreListedOnceForEachChange(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		all := func() []*policy.Attachment {
			entries, _ := r.Listing()
			return entries
		}
		r.put(pv("w"), va("w", "a", "i-a"))
		r.use(config.Kubernetes{Attachments: true})
		if first, second := all(), all(); first[0] != second[0] {
			t.Error("an unchanged copy was listed again")
		}
		w := &policy.Attachment{VolumeId: "w", NodeId: "i-a", NodeName: "a", Attached: true}
		r.put(va("v", "b", "i-b"))
		equal(t, all(), []*policy.Attachment{{NodeId: "i-b", NodeName: "b", Attached: true}, w})
		r.put(pv("v"))
		equal(t, all(), []*policy.Attachment{{VolumeId: "v", NodeId: "i-b", NodeName: "b", Attached: true}, w})
	})
}

// ask returns the fact for a detach of v from new, in a few words.
func (r rig) ask() string {
	switch f, _ := r.FormerNode("v", "new"); {
	case f == nil:
		return "ordinary"
	case f.Pending:
		return "pending"
	case f.Doubt != "":
		return "doubt: " + f.Doubt
	default:
		return f.Name + " was " + strings.Join(f.NodeIds, ",") + "."
	}
}

func TestG7OnlyTheDetachesOwnAttachmentGivesAFormerID(t *testing.T) {
	type objects = []metav1.Object
	const proven, none = "a was old.", "doubt: no VolumeAttachment"
	old := func() *attachment { return deleting("v", "a", "old") }
	for name, row := range map[string]struct {
		seen    objects
		pending bool
		want    string
	}{
		"re-created":                           {objects{old()}, false, proven},
		"an inline spec":                       {objects{but(old(), inline)}, false, proven},
		"no attachment":                        {nil, false, "ordinary"},
		"the same ID":                          {objects{deleting("v", "a", "new")}, false, "ordinary"},
		"the same ID, beside a live one":       {objects{va("v", "a", "new"), va("v", "b", "other")}, false, "ordinary"},
		"another volume's":                     {objects{deleting("w", "a", "old")}, false, "ordinary"},
		"never attached":                       {objects{deleting("v", "a", "")}, false, "ordinary"},
		"already detached":                     {objects{but(old(), func(a *attachment) { a.Finalizers = []string{"backup"} })}, false, "ordinary"},
		"another driver's":                     {objects{but(old(), func(a *attachment) { a.Spec.Attacher = "other" })}, false, "ordinary"},
		"in use, and not being deleted":        {objects{va("v", "a", "old")}, true, none},
		"a failed attach elsewhere is undone":  {objects{va("v", "a", "old"), deleting("v", "b", "new")}, false, "ordinary"},
		"beside a live one":                    {objects{old(), va("v", "b", "other")}, true, proven},
		"the detach is the other deleted one":  {objects{old(), deleting("v", "b", "new")}, false, "ordinary"},
		"the detach names a live one":          {objects{old(), va("v", "b", "new")}, false, none},
		"two being deleted":                    {objects{old(), deleting("v", "b", "other")}, true, "could be for any"},
		"two, told apart by another volume":    {objects{old(), deleting("v", "b", "other"), va("w", "a", "new")}, false, proven},
		"the ID is another node's":             {objects{old(), va("w", "b", "new")}, false, none},
		"the old machine uses it, renamed":     {objects{old(), va("v", "b", "old")}, true, `"b" may still use`},
		"or did before its annotation changed": {objects{old(), va("v", "b", "old"), va("v", "b", "other")}, true, `"b" may still use`},
		"or may, through an unknown PV":        {objects{old(), va("unknown", "b", "old")}, false, `"b" may still use`},
		"an unknown PV on the same node":       {objects{old(), va("unknown", "a", "old")}, false, proven},
		"the old machine uses another volume":  {objects{old(), va("w", "b", "old")}, false, proven},
		"a live one with no annotation":        {objects{old(), va("v", "b", "")}, false, "not recorded"},
		"made again, and live":                 {objects{old(), but(va("v", "a", "old"), func(a *attachment) { a.UID = "again" })}, true, none},
		"the annotation was overwritten":       {objects{va("v", "a", "old"), va("v", "a", "new"), deleting("v", "a", "new")}, false, proven},
		"and it is still live":                 {objects{va("v", "a", "old"), va("v", "a", "new")}, true, none},
		"a namesake inherits nothing":          {objects{va("v", "a", "old"), but(deleting("v", "a", "new"), func(a *attachment) { a.UID = "again" })}, false, "ordinary"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r rig) {
				r.put(pv("v"), pv("w"))
				r.use(config.Kubernetes{Attachments: true})
				r.put(row.seen...)
				first := r.ask()
				pass(5 * time.Second)
				if later := r.ask(); first == "pending" != row.pending || !strings.Contains(later, row.want) || !row.pending && first != later {
					t.Errorf("got %q and then %q; want %q, pending %v", first, later, row.want, row.pending)
				}
			})
		})
	}
}

func TestADetachThatOvertakesTheWatchIsPutOffOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.put(pv("v"), va("v", "a", "old"))
		r.use(config.Kubernetes{Attachments: true})
		equal(t, r.ask(), "pending")
		for range 10 {
			pass(5 * time.Minute)
			equal(t, strings.HasPrefix(r.ask(), "doubt"), true)
		}
		r.put(deleting("v", "a", "old"))
		seen := time.Now()
		pass(time.Minute)
		r.put(deleting("v", "a", "old"))
		equal(t, r.ask(), "a was old.")
		_, since := r.FormerNode("v", "new")
		equal(t, since, seen)
		everyNode, _ := r.FormerNode("v", "")
		equal(t, everyNode, nil)
	})
}

func TestALostWatchProvesNothingAndHoldsNothingUp(t *testing.T) {
	for _, path := range []string{pvs, vas} {
		inBubble(t, func(t *testing.T, r rig) {
			r.put(pv("v"), deleting("v", "a", "old"))
			r.use(config.Kubernetes{Attachments: true})
			r.api.refuse(path, away())
			pass(0)
			equal(t, r.ask(), "doubt: the cluster's VolumeAttachments cannot be read now")
		})
	}
}

func TestANewBrokerPutsADetachOffWhileItReads(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.api.update(func() { r.api.frozen = true })
		r.use(config.Kubernetes{Attachments: true})
		equal(t, r.ask(), "pending")
		pass(5 * time.Second)
		equal(t, strings.HasPrefix(r.ask(), "doubt"), true)
	})
}
