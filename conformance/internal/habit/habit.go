// Package habit names the ways in which real drivers work by design. A cue makes one call of the
// fault driver go wrong; a habit is how it handles every call.
package habit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/internal/slice"
)

// Habit is one way of working.
type Habit string

// What a driver serves.
const (
	// NoStage has no stage, and mounts on the target.
	NoStage Habit = "noStage"
	// NoAttach has no attach.
	NoAttach Habit = "noAttach"
	// NoBlock refuses raw block volumes.
	NoBlock Habit = "noBlock"
	// Inline serves inline volumes only.
	Inline Habit = "inline"
)

// What a driver leaves at its paths.
const (
	// EmptyStage answers a stage OK with nothing mounted, and mounts on the target.
	EmptyStage Habit = "emptyStage"
	// StageInSubdirectory stages at STAGE/VOLUME-ID, raw block too.
	StageInSubdirectory Habit = "stageInSubdirectory"
	// LateMount answers a publish OK just before its mount appears.
	LateMount Habit = "lateMount"
	// Durable mounts a filesystem that is not in memory, and whose files outlast the mount, in place of each tmpfs.
	Durable Habit = "durable"
	// Fuse mounts FUSE whose daemon dies with the driver.
	Fuse Habit = "fuse"
	// DaemonInPod mounts FUSE that answers only once the pod has started.
	DaemonInPod Habit = "daemonInPod"
	// PlainDirectory fills the target directory, and mounts nothing.
	PlainDirectory Habit = "plainDirectory"
	// Symlink makes the target a link to a directory of the node.
	Symlink Habit = "symlink"
	// HostBind binds a directory of the node on the target.
	HostBind Habit = "hostBind"
	// DeviceNode makes a raw block target with mknod.
	DeviceNode Habit = "deviceNode"
	// ReadonlyImage mounts read-only whatever is asked.
	ReadonlyImage Habit = "readonlyImage"
)

// What a driver does after a mount.
const (
	// ChmodAfterMount runs chmod on each new mount, which fails on a read-only one. A repeat skips it.
	ChmodAfterMount Habit = "chmodAfterMount"
	// ResizeAfterMount resizes each new mount of a filesystem. A repeat skips it.
	ResizeAfterMount Habit = "resizeAfterMount"
	// UndoFailedMount unmounts when a step after the mount fails, and leaves the directory.
	UndoFailedMount Habit = "undoFailedMount"
	// Refresh writes the volume's content anew at each publish.
	Refresh Habit = "refresh"
)

// What a driver makes of what it finds.
const (
	// TrustMount takes an existing mount for finished work.
	TrustMount Habit = "trustMount"
	// TrustFreshTarget takes a target directory under two minutes old for finished work, mounted or not.
	TrustFreshTarget Habit = "trustFreshTarget"
	// MountAgain does not look for a mount, so that each repeated publish stacks another.
	MountAgain Habit = "mountAgain"
	// NeedsAttach finds no device, and so mounts nothing, while the volume is not attached to its node.
	NeedsAttach Habit = "needsAttach"
	// BindUnchecked binds the staging path without checking that it is a mount.
	BindUnchecked Habit = "bindUnchecked"
	// SelfRepair stages again inside a publish whose stage is dead or missing.
	SelfRepair Habit = "selfRepair"
	// RemountMissingStage stages again inside a publish whose stage is missing. A dead stage is an error.
	RemountMissingStage Habit = "remountMissingStage"
	// RemountDead replaces a dead mount at the path of a repeated call.
	RemountDead Habit = "remountDead"
	// DropDead unmounts a dead mount at the path of a repeated call, and fails that call. The next one mounts.
	DropDead Habit = "dropDead"
	// TrustCachedStat mounts FUSE whose attributes the kernel caches, and checks it with a plain stat, which a dead mount then passes.
	TrustCachedStat Habit = "trustCachedStat"
	// UnmountDeadAtStart unmounts the dead mounts of earlier instances when it starts, as a hook of its container may.
	UnmountDeadAtStart Habit = "unmountDeadAtStart"
)

// How a driver unpublishes.
const (
	// DeleteInline deletes the files of an inline volume.
	DeleteInline Habit = "deleteInline"
	// RefuseUnmounted refuses a target at which nothing is mounted.
	RefuseUnmounted Habit = "refuseUnmounted"
	// DropSession breaks every other volume that names the same session in its context, as a logout from an iSCSI target does.
	DropSession Habit = "dropSession"
)

// How a driver reads a request.
const (
	// IgnoreReadonly drops readonly and the ro flag.
	IgnoreReadonly Habit = "ignoreReadonly"
	// AddReadonly mounts read-only for a reader-only access mode.
	AddReadonly Habit = "addReadonly"
	// RequireReadonly refuses a publish without readonly, and leaves enforcing it to the container runtime.
	RequireReadonly Habit = "requireReadonly"
	// FlagsAsArguments passes mount flags to a command line, where a bare word such as ro is an error.
	FlagsAsArguments Habit = "flagsAsArguments"
	// RefuseMountFlags refuses any mount flag or fs_type.
	RefuseMountFlags Habit = "refuseMountFlags"
	// RefuseUnknownContext refuses a key of volume_context that it does not know.
	RefuseUnknownContext Habit = "refuseUnknownContext"
)

// All returns every habit.
func All() []Habit {
	return []Habit{
		NoStage, NoAttach, NoBlock, Inline,
		EmptyStage, StageInSubdirectory, LateMount, Durable, Fuse, DaemonInPod, PlainDirectory, Symlink, HostBind, DeviceNode, ReadonlyImage,
		ChmodAfterMount, ResizeAfterMount, UndoFailedMount, Refresh,
		TrustMount, TrustFreshTarget, MountAgain, NeedsAttach, BindUnchecked, SelfRepair, RemountMissingStage, RemountDead, DropDead, TrustCachedStat, UnmountDeadAtStart,
		DeleteInline, RefuseUnmounted, DropSession,
		IgnoreReadonly, AddReadonly, RequireReadonly, FlagsAsArguments, RefuseMountFlags, RefuseUnknownContext,
	}
}

// Named returns the habit of that name, in any letter case.
func Named(name string) (Habit, error) {
	for _, h := range All() {
		if strings.EqualFold(string(h), strings.TrimSpace(name)) {
			return h, nil
		}
	}
	return "", fmt.Errorf("unknown habit %q: use one of %v", name, All())
}

// implies returns the habits that a driver with this one must have too.
func (h Habit) implies() Set {
	switch h {
	case Inline:
		return Set{NoStage, NoAttach, NoBlock}
	case DaemonInPod:
		return Set{Fuse, EmptyStage}
	case PlainDirectory:
		return Set{EmptyStage, Refresh}
	case Symlink, HostBind:
		return Set{EmptyStage}
	case SelfRepair:
		return Set{RemountDead}
	default:
		return nil
	}
}

// Set is the habits of one driver.
type Set []Habit

// Parse reads names that are separated by commas.
func Parse(list string) (Set, error) {
	var set Set
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		h, err := Named(name)
		if err != nil {
			return nil, err
		}
		set = append(set, h)
	}
	return set, nil
}

// String returns the list that Parse reads.
func (s Set) String() string {
	return strings.Join(slice.Map(s, func(h Habit) string { return string(h) }), ",")
}

// Has reports whether the set holds or implies one of the habits.
func (s Set) Has(habits ...Habit) bool {
	return slices.ContainsFunc(s, func(h Habit) bool { return slices.Contains(habits, h) || h.implies().Has(habits...) })
}

// UsesShare reports whether a filesystem volume's files are in a directory of the backend, and so outlive its mounts.
func (s Set) UsesShare() bool { return s.Has(Durable, Fuse, Symlink, HostBind) }

// MountsOverlay reports whether Durable decides what is mounted. It yields to the other habits that do, and to an fs_type.
func (s Set) MountsOverlay() bool { return s.Has(Durable) && !s.Has(Fuse, Symlink, HostBind) }

// MountsStage reports whether the stage of a filesystem volume mounts it. A tmpfs that each publish fills belongs to one pod.
func (s Set) MountsStage() bool {
	return !s.Has(NoStage, EmptyStage) && (s.UsesShare() || !s.Has(Refresh))
}
