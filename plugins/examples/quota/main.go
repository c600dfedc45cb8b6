// Command quota is a csiward policy: it limits how many volumes each namespace may have.
package main

import (
	"fmt"
	"time"

	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

func init() { module.Register(func() policy.Policy { return &quota{} }) }

func main() { module.Serve() }

const (
	namespaceKey = "csi.storage.k8s.io/pvc/namespace"
	// Each volume has one note, under its namespace, with one of these texts.
	pending, created = "pending", "created"
	// A create that is never repeated frees its place after a day. A volume
	// keeps its place until the broker sees it deleted.
	keepPending, keepCreated = 24 * time.Hour, 3650 * 24 * time.Hour
)

type quota struct{ limit int64 }

func (q *quota) Configure(s *policy.Setup) *policy.Manifest {
	q.limit = int64(s.Int("volumes", 10, "How many volumes each namespace may have."))
	return &policy.Manifest{
		Name: "quota", Version: "1.0.0", Summary: "Limits how many volumes each namespace may have.", Counters: []string{"refused"},
		Hooks: []*policy.Hook{{
			Methods: []string{policy.CreateVolume}, Before: true, AfterSuccess: true, AfterFailure: true,
			Facts: []policy.Fact{policy.Fact_SHARED_NOTES, policy.Fact_COUNTERS},
		}},
	}
}

func (q *quota) Decide(e *policy.Event) *policy.Decision {
	namespace, before := e.GetRequest().GetParameters()[namespaceKey], e.Phase == policy.Phase_BEFORE
	own := e.VolumeNote(namespace)
	switch {
	case namespace == "" && before:
		return policy.Report("the create names no namespace, so it is not counted; run the provisioner with --extra-create-metadata")
	case namespace == "", own.GetText() == created:
		return nil // a repeat counts once, and its failure frees nothing
	case before && own == nil && e.Total(namespace) >= q.limit:
		d := policy.Reject(policy.Code_RESOURCE_EXHAUSTED,
			fmt.Sprintf("namespace %q has %d of its %d volumes; delete one, or raise the setting volumes", namespace, e.Total(namespace), q.limit))
		d.Count = []string{"refused"}
		return d
	case before:
		// The place is taken before the driver is called, or parallel creates would all find it free.
		return policy.Remember(&policy.NoteChange{Key: namespace, Text: pending, Number: 1, Summed: true, KeepMs: keepPending.Milliseconds(), Provisional: true})
	case e.Outcome.Code == policy.Code_OK:
		return policy.Remember(&policy.NoteChange{Key: namespace, Text: created, Number: 1, Summed: true, KeepMs: keepCreated.Milliseconds()})
	case madeNothing(e.Outcome):
		return policy.Remember(policy.ClearNote(namespace))
	default:
		return nil
	}
}

// madeNothing reports whether the error shows that there is no such volume.
// After any other the driver may still be at work, and the provisioner asks again.
func madeNothing(o *policy.Outcome) bool {
	final := o.Code.Final() || o.Code == policy.Code_RESOURCE_EXHAUSTED
	return o.Delivery == policy.Delivery_ANSWERED && final && o.Code != policy.Code_ALREADY_EXISTS
}
