// Package guard holds the guarantees as plain functions from what is known and
// what a policy asks for to a verdict. It does no I/O. An operation carries out
// no decision that has not passed here.
package guard

import (
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// Refusal says why something may not be done. Nil means that it may.
type Refusal struct {
	// Guarantee is G2 to G10, or Limit.
	Guarantee string
	Reason    string
}

// Limit stands in for a guarantee where one of the core's own caps refuses.
const Limit = "limit"

func refuse(guarantee, reason string) *Refusal { return &Refusal{guarantee, reason} }

// State is what is known of a call at one moment.
type State struct {
	Method  *method.Method
	Request *policy.Request
	Now     time.Time

	// Record is the zero one if there is none.
	Record journal.Record
	// Taken is set if another volume has a success or a doubt at the same path.
	Taken bool
	// InDoubt is set if a living instance may still be running a stage, publish
	// or attach of this record.
	InDoubt bool
	// Place is what is at the path of a stage, a publish or their opposites.
	Place mounts.Place
	// Published is set for a stage that may have a live publish.
	Published bool
}

// Grants are what a policy has been granted.
type Grants []policy.Grant

// Has reports whether the grant is among them.
func (g Grants) Has(grant policy.Grant) bool { return slices.Contains(g, grant) }

func (s State) succeeded() bool { return !s.Record.Success.IsZero() }
