package journal

import (
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/view"
	"github.com/csiward/csiward/plugins/policy"
)

// Key names one stage, publish or attachment, or with no Volume one create.
type Key struct {
	Subject method.Subject `json:"subject"`
	Volume  string         `json:"volume"`
	// Location is the cleaned path, the node ID as the caller named it, or the name being created.
	Location string `json:"place"`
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
	// LeftMount is set if a stage, or a publish without one, left a mount. Unlike Success it outlasts a reboot.
	LeftMount bool `json:"leftMount,omitempty"`
	// Seen is what the latest attempt or undo left at the path. It is zero if the broker did not see that end.
	Seen Mark `json:"seen,omitzero"`
	// Fuse is set once a FUSE mount has been seen at the path.
	Fuse bool `json:"fuse,omitempty"`
	// Softened is set if the caller will send a teardown that the driver has no need of: the caller heard a
	// non-final code in place of the driver's answer, or after an undo.
	Softened bool `json:"softened,omitempty"`
	// AttachedAs is the node ID that the driver was sent, if not Location.
	AttachedAs string `json:"attachedAs,omitempty"`
	// CreatedID is the ID of what a create has made, while no caller has heard it.
	CreatedID string `json:"createdId,omitempty"`

	Details

	// Note is all that a record holds in a book of notes.
	Note *view.Note `json:"note,omitempty"`
	// Suspicion is all that a record holds in a book of suspicions.
	Suspicion *Suspicion `json:"suspicion,omitempty"`
}

// Mark tells what is at a path from what was there before, as far as the kernel allows.
type Mark struct {
	// Shows names the mounted filesystem, or else says in a word what the path holds.
	Shows   string `json:"shows"`
	Mounted bool   `json:"mounted,omitempty"`
	// MountID holds for one run only, since a new container has other IDs.
	MountID uint64 `json:"-"`
}

// Nothing is what a path shows that does not exist.
const Nothing = "absent"

// IsZero reports whether nothing was seen.
func (m Mark) IsZero() bool { return m.Shows == "" }

// Same reports whether nothing tells the two apart.
func (m Mark) Same(now Mark) bool {
	return m.Shows == now.Shows && (m.MountID == now.MountID || m.MountID == 0 || now.MountID == 0)
}

// EndedBy reports whether the mount, or the directory that stood for one, is gone or is another.
func (m Mark) EndedBy(now Mark) bool {
	return !m.IsZero() && !now.IsZero() && !m.Same(now) && (m.Mounted || now.Shows == Nothing)
}

// Details are what a teardown request lacks, and policies match on.
type Details struct {
	StagingPath   string            `json:"stagingPath,omitempty"`
	AccessMode    policy.AccessMode `json:"accessMode,omitempty"`
	AccessType    policy.AccessType `json:"accessType,omitempty"`
	FsType        string            `json:"fsType,omitempty"`
	VolumeContext Context           `json:"volumeContext,omitempty"`
}

// Intent says that an attempt was begun and that no caller has heard OK since.
type Intent struct {
	Renewed time.Time `json:"renewed"`
	// First is set if all that the attempt may have left at the path is its own. On disk the lease alone says so.
	First bool `json:"-"`
	// MemoryOnly is set if First holds for this run alone, and is stored as unknown.
	MemoryOnly bool `json:"-"`
	// Stretch is that of an adopted driver's route in which the call began. First holds only while it lasts.
	Stretch uint64 `json:"-"`
	// TargetExisted is set if the target was there, empty, before the attempt.
	TargetExisted bool `json:"targetExisted,omitempty"`
	// MountPending is set if a policy failed the driver's OK while nothing was mounted.
	MountPending bool `json:"mountPending,omitempty"`
	// Containers are those that the target's pod had before the attempt.
	Containers string `json:"containers,omitempty"`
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
	// Lapsed is set once its mount is gone or is another. It then shows only that a pod may be using the path.
	Lapsed bool `json:"lapsed,omitempty"`
	// HasSecrets is stored, but their keyed hash is held only in memory.
	HasSecrets bool   `json:"hasSecrets,omitempty"`
	Secrets    string `json:"-"`
	// Stretch is as in an intent. After it, direct calls may have taken the mount down and made another like it.
	Stretch uint64 `json:"-"`
	// WritableDevice is the device of the filesystem that was mounted, if it was writable then.
	WritableDevice string `json:"writableDevice,omitempty"`
	// Ext4Errors is how many errors that filesystem had had by then, if it is an ext4.
	Ext4Errors string `json:"ext4Errors,omitempty"`
	// StageRequest is a stage's request in base64, if it has no secrets and a restage could use it.
	StageRequest string `json:"stageRequest,omitempty"`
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

// Into returns e with these readonly and flag edits in place of its own.
func (p Pins) Into(e *policy.Edits) *policy.Edits {
	if PinsOf(e).Equal(p) {
		return e
	}
	if e = e.CloneVT(); e == nil {
		e = &policy.Edits{}
	}
	e.Readonly, e.AddMountFlags, e.RemoveMountFlags = p.Readonly, p.AddFlags, p.RemoveFlags
	return e
}

// IsZero reports whether nothing is pinned.
func (p Pins) IsZero() bool { return p.Equal(Pins{}) }

// Equal reports whether both pin the same edits.
func (p Pins) Equal(q Pins) bool {
	return p.Readonly == q.Readonly && slices.Equal(p.AddFlags, q.AddFlags) && slices.Equal(p.RemoveFlags, q.RemoveFlags)
}

// Exists tells a record from the zero one that stands for none.
func (r Record) Exists() bool { return r.Subject != "" }

// Suspicion is the count of G13 for one method at one path. It is a record in a book of
// its own, since a stage's or a publish's record ends with each undo.
type Suspicion struct {
	// Policy and Reason are those of the latest decision that counted. Reason holds no secret.
	Policy string `json:"policy"`
	Reason string `json:"reason"`
	// Calls were kept from the driver's outcome, the first at Since. Last is when the record last mattered.
	Calls int       `json:"calls"`
	Since time.Time `json:"since,omitzero"`
	Last  time.Time `json:"last"`
	// LetGo is when the core first dropped a decision for it.
	LetGo time.Time `json:"letGo,omitzero"`
	// UndoFailed is set if the latest undo did not clear the path.
	UndoFailed bool `json:"undoFailed,omitempty"`
	// OnlyUndos is set if each of the calls had proof, and counts only because its undo failed.
	OnlyUndos bool `json:"onlyUndos,omitempty"`
	// Succeeded is set once a call has.
	Succeeded bool `json:"succeeded,omitempty"`
}
