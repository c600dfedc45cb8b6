package journal

import (
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// Key names one stage, publish or attachment.
type Key struct {
	Subject method.Subject `json:"subject"`
	Volume  string         `json:"volume"`
	// Place is the cleaned path, or the node ID as the caller named it.
	Place string `json:"place"`
}

// Record is what the broker knows of one key. It holds no secret. Its slices
// and maps are shared between copies: replace them, never change them.
type Record struct {
	Key
	// Boot is the boot in which the record was last changed, and Touched when.
	Boot    string    `json:"boot"`
	Touched time.Time `json:"touched"`

	Intent  Intent  `json:"intent,omitzero"`
	Success Success `json:"success,omitzero"`
	Pins    Pins    `json:"pins,omitzero"`
	// Open has an entry for each attempt that is at an instance now. Those of
	// an earlier run are read back as Doubts.
	Open []wire.InstanceID `json:"open,omitempty"`
	// Doubts are the instances that were sent an attempt and never answered.
	Doubts []wire.InstanceID `json:"doubts,omitempty"`
	// Removing are the instances that were sent a teardown or an undo, and may
	// still be running it.
	Removing []wire.InstanceID `json:"removing,omitempty"`
	// LeftMount is set if a stage left a mount. Unlike Success it outlasts a reboot.
	LeftMount bool `json:"leftMount,omitempty"`
	// AttachedAs is the node ID that the driver was sent, if not Place.
	AttachedAs string `json:"attachedAs,omitempty"`

	// What a teardown request lacks, and policies match on.
	StagingPath   string            `json:"stagingPath,omitempty"`
	AccessMode    policy.AccessMode `json:"accessMode,omitempty"`
	AccessType    policy.AccessType `json:"accessType,omitempty"`
	FsType        string            `json:"fsType,omitempty"`
	VolumeContext map[string]string `json:"volumeContext,omitempty"`
}

// Intent says that an attempt was begun and that no caller has heard OK since.
type Intent struct {
	Renewed time.Time `json:"renewed"`
	// First is set if all that the attempt may have left at the path is its own.
	First bool `json:"first,omitempty"`
	// TargetExisted is set if the target was there, empty, before the attempt.
	TargetExisted bool `json:"targetExisted,omitempty"`
}

// IsZero reports whether there is no intent.
func (i Intent) IsZero() bool { return i.Renewed.IsZero() }

// Success is the driver's last OK that the policies accepted.
type Success struct {
	At time.Time `json:"at"`
	// Arguments identifies the request without its secrets.
	Arguments string `json:"arguments"`
	// Instance is the one that set the volume up.
	Instance wire.InstanceID `json:"instance,omitempty"`
	// Closing is set once a teardown has been sent.
	Closing bool `json:"closing,omitempty"`
	// HasSecrets is stored, but their keyed hash is held only in memory.
	HasSecrets bool   `json:"hasSecrets,omitempty"`
	Secrets    string `json:"-"`
}

// IsZero reports whether there is no success.
func (s Success) IsZero() bool { return s.At.IsZero() }

// Pins are the readonly and flag edits that every repeat must get (G6).
type Pins struct {
	Readonly    bool     `json:"readonly,omitempty"`
	AddFlags    []string `json:"addFlags,omitempty"`
	RemoveFlags []string `json:"removeFlags,omitempty"`
}

// PinsOf returns the part of the edits that is pinned.
func PinsOf(e *policy.Edits) Pins {
	return Pins{Readonly: e.GetReadonly(), AddFlags: e.GetAddMountFlags(), RemoveFlags: e.GetRemoveMountFlags()}
}

// IsZero reports whether nothing is pinned.
func (p Pins) IsZero() bool { return p.Equal(Pins{}) }

// Equal reports whether both pin the same edits.
func (p Pins) Equal(q Pins) bool {
	return p.Readonly == q.Readonly && slices.Equal(p.AddFlags, q.AddFlags) && slices.Equal(p.RemoveFlags, q.RemoveFlags)
}

// Exists tells a record from the zero one that stands for none.
func (r Record) Exists() bool { return r.Subject != "" }

// reopen returns the record as a new run must read it.
func (r Record) reopen(boot string) Record {
	r.Doubts, r.Open = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Doubts, r.Open)))), nil
	if r.Boot != boot && r.Subject != method.Attach {
		// The reboot ended every mount and every driver process.
		r.Intent, r.Success, r.Pins, r.Doubts, r.Removing = Intent{}, Success{}, Pins{}, nil, nil
	}
	return r
}
