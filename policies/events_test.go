package policies_test

import (
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

const (
	stage     = policy.NodeStageVolume
	unstage   = policy.NodeUnstageVolume
	publish   = policy.NodePublishVolume
	unpublish = policy.NodeUnpublishVolume
	attach    = policy.ControllerPublishVolume
	detach    = policy.ControllerUnpublishVolume

	ok          = policy.Code_OK
	internal    = policy.Code_INTERNAL
	unavailable = policy.Code_UNAVAILABLE
	aborted     = policy.Code_ABORTED
	notFound    = policy.Code_NOT_FOUND
	exists      = policy.Code_ALREADY_EXISTS
	invalid     = policy.Code_INVALID_ARGUMENT
	exhausted   = policy.Code_RESOURCE_EXHAUSTED
	unmet       = policy.Code_FAILED_PRECONDITION

	nowMs = 1_800_000_000_000
)

// A change makes one thing about an event differ.
type change = func(*policy.Event)

// before is the first call for a writable ext4 volume, with nothing mounted.
func before(method string, changes ...change) *policy.Event {
	e := &policy.Event{
		Phase: policy.Phase_BEFORE, Method: method, Kind: kindOf(method), Attempt: 1, NowMs: nowMs,
		Driver: &policy.Driver{}, Edits: &policy.Edits{},
		Request: &policy.Request{
			VolumeId: "vol", StagingPath: "/k/stage", TargetPath: "/k/target", FsType: "ext4",
			AccessMode: policy.AccessMode_SINGLE_NODE_WRITER, AccessType: policy.AccessType_FILESYSTEM,
		},
		Facts: &policy.Facts{
			Past:   &policy.Past{History: policy.History_FIRST, ArgumentsChanged: true, SecretsChanged: true},
			Target: &policy.Mount{}, Staging: &policy.Mount{}, Attachments: &policy.Attachments{},
		},
	}
	if method == attach || method == detach {
		e.Request.NodeId = "old-1"
	}
	return with(e, changes...)
}

// after is that call once the driver has answered it.
func after(method string, code policy.Code, changes ...change) *policy.Event {
	e := before(method)
	e.Phase, e.Outcome = policy.Phase_AFTER, &policy.Outcome{Code: code, Delivery: policy.Delivery_ANSWERED}
	return with(e, changes...)
}

func with(base *policy.Event, changes ...change) *policy.Event {
	e := base.CloneVT()
	for _, apply := range changes {
		apply(e)
	}
	return e
}

func kindOf(method string) policy.Kind {
	switch method {
	case policy.Probe, policy.ControllerGetCapabilities:
		return policy.Kind_IDENTITY
	case policy.NodeGetInfo, policy.NodeGetVolumeStats:
		return policy.Kind_READ
	case policy.ListVolumes:
		return policy.Kind_LIST
	case unstage, unpublish, detach:
		return policy.Kind_TEARDOWN
	}
	return policy.Kind_CHANGE
}

func attempt(n int32) change        { return func(e *policy.Event) { e.Attempt = n } }
func random(n uint64) change        { return func(e *policy.Event) { e.Random = n } }
func timeLeft(ms int64) change      { return func(e *policy.Event) { e.TimeLeftMs = ms } }
func code(c policy.Code) change     { return func(e *policy.Event) { e.Outcome.Code = c } }
func says(text string) change       { return func(e *policy.Event) { e.Outcome.Message = text } }
func node(id string) change         { return func(e *policy.Event) { e.Request.NodeId = id } }
func fsType(name string) change     { return func(e *policy.Event) { e.Request.FsType = name } }
func flags(list ...string) change   { return func(e *policy.Event) { e.Request.MountFlags = list } }
func edited(x *policy.Edits) change { return func(e *policy.Event) { e.Edits = x } }
func can(names ...string) change {
	return func(e *policy.Event) { e.Driver.ControllerCapabilities = names }
}

func unsent(e *policy.Event)       { e.Outcome.Delivery = policy.Delivery_UNSENT }
func lost(e *policy.Event)         { e.Outcome.Delivery = policy.Delivery_LOST }
func block(e *policy.Event)        { e.Request.AccessType, e.Request.FsType = policy.AccessType_BLOCK, "" }
func readerOnly(e *policy.Event)   { e.Request.AccessMode = policy.AccessMode_MULTI_NODE_READER_ONLY }
func asksReadonly(e *policy.Event) { e.Request.Readonly = true }

func repeat(e *policy.Event)       { e.Facts.Past.History = policy.History_REPEAT }
func unknown(e *policy.Event)      { e.Facts.Past.History = policy.History_HISTORY_UNKNOWN }
func leftover(e *policy.Event)     { e.Facts.Past.Leftover = true }
func undoable(e *policy.Event)     { e.Facts.Past.Leftover, e.Facts.Past.UndoAllowed = true, true }
func inDoubt(e *policy.Event)      { e.Facts.Past.InDoubt = true }
func newArguments(e *policy.Event) { e.Facts.Past.ArgumentsChanged = true }
func newSecrets(e *policy.Event)   { e.Facts.Past.SecretsChanged = true }
func noEvidence(e *policy.Event)   { e.Facts.Target, e.Facts.Staging = nil, nil }

func inMemory(e *policy.Event) { e.Facts.Past.LeftoverInMemory = true }
func bare(e *policy.Event)     { e.Facts.Target = &policy.Mount{Empty: true} }

func lastError(text string) change {
	return func(e *policy.Event) {
		e.Facts.Past.LastError = &policy.Outcome{Code: internal, Message: text, Delivery: policy.Delivery_ANSWERED}
	}
}

// succeeded makes the call an unchanged repeat.
func succeeded(ago time.Duration) change {
	return func(e *policy.Event) {
		e.Facts.Past = &policy.Past{History: policy.History_REPEAT, LastSuccessMs: nowMs - ago.Milliseconds()}
	}
}

func mountAt(path string) *policy.Mount {
	return &policy.Mount{
		Mounted: true, MountPoint: path, Options: []string{"rw"}, SuperOptions: []string{"rw", "errors=remount-ro"},
		Device: "8:16", ParentDevice: "8:1", Health: policy.Health_HEALTHY,
	}
}

func mounted(e *policy.Event)   { e.Facts.Target = mountAt("/k/target") }
func unmounted(e *policy.Event) { e.Facts.Target = &policy.Mount{} }
func staged(e *policy.Event)    { e.Facts.Staging = mountAt("/k/stage") }

func recorded(entries ...*policy.Attachment) change {
	return func(e *policy.Event) { e.Facts.Attachments.Entries = entries }
}

// answered adds one node's answer to a detach that was sent under several IDs.
func answered(id string, c policy.Code, text string) change {
	return func(e *policy.Event) {
		e.Outcome.Nodes = append(e.Outcome.Nodes, &policy.NodeOutcome{NodeId: id, Code: c, Message: text})
		if c != ok {
			e.Outcome.Code, e.Outcome.Message = c, text
		}
	}
}

// Expected decisions. Their reason and hint are parts of the real ones.

func nothing() *policy.Decision { return &policy.Decision{} }
func answer() *policy.Decision  { return &policy.Decision{Answer: &policy.Answer{}} }
func undo() *policy.Decision    { return &policy.Decision{Undo: true, Ground: policy.Ground_SUSPICION} }

func awaiting(ms int64, d *policy.Decision) *policy.Decision {
	d.AwaitMountMs = ms
	return d
}

func becomes(c policy.Code) *policy.Decision { return policy.ReplaceError(c, "") }
func edit(x *policy.Edits) *policy.Decision  { return &policy.Decision{Edit: x} }
func again(r *policy.Retry) *policy.Decision { return &policy.Decision{Retry: r} }
func againIn(ms int64) *policy.Decision      { return again(&policy.Retry{DelayMs: ms}) }
