package notes

import (
	"context"
	"errors"
	"time"

	"github.com/csiward/csiward/broker/internal/state/journal"
)

// Remote is where the replicas of a controller keep the notes that they have in common. One goroutine loads and saves.
type Remote interface {
	// InUse reports whether there is such a place. Changed signals that this may have changed.
	InUse() bool
	Changed() <-chan struct{}
	// Load returns the notes as they are now. Notes that are damaged or missing are an error.
	Load(ctx context.Context) (Stored, error)
	// Save replaces what the latest Load returned, or fails with ErrConflict. After any other error it may still take effect.
	Save(ctx context.Context, notes []*journal.Note) (Stored, error)
}

// Stored is one version of a Remote's notes.
type Stored struct {
	Version string
	Notes   []*journal.Note
	// Size is the bytes that they take, and Room how many more they may.
	Size, Room int
}

var (
	// ErrConflict says that a Save has changed nothing, since it was not the first after its Load.
	ErrConflict = errors.New("other replicas kept changing the notes")
	// ErrFull says that a Remote has no room for a decision's notes.
	ErrFull = errors.New("the ConfigMap for notes is full; delete volumes, or clear the notes of those that are gone with csiward release")
)

// remoteWait is how long an operator's command, or the end of a create or a delete, waits for the remote.
const remoteWait = 3 * time.Second

// Share has the remote keep the notes that some owners make in controller calls, while it is in use.
// Call it before any other method, and then run until no call is left.
func (s *Store) Share(with Remote, owners func() []Owner) (run func(context.Context)) {
	s.remote = &rounds{
		Remote: with, local: s, owners: owners, amendments: s.book.Amendments(),
		wake: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	return s.remote.run
}

func (s *Store) hasRemote() bool { return s.remote != nil && s.remote.InUse() }

func (s *Store) remoteOwners() []Owner {
	if !s.hasRemote() {
		return nil
	}
	return s.remote.owners()
}

// search looks in the journal's notes and in the copy of the remote's.
func (s *Store) search(find func(*Store) []*journal.Note) (found []*journal.Note) {
	for _, in := range []*Store{s, s.remoteCopy()} {
		if in != nil {
			in.update(func() { found = append(found, find(in)...) })
		}
	}
	return sorted(found)
}

func (s *Store) remoteCopy() *Store {
	if !s.hasRemote() {
		return nil
	}
	return s.remote.copied.Load()
}

// Sync stores the changes that wait for the remote, and brings the copy of its notes up to date.
func (s *Store) Sync(ctx context.Context) error {
	if !s.hasRemote() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, remoteWait)
	defer cancel()
	return s.remote.inRound(ctx, func(*Store) error { return nil })
}

// AwaitShared lets what Created or Deleted did reach a sound remote before the caller hears of it. The caller then
// repeats the call if this pod ends first, with its journal.
func (s *Store) AwaitShared(ctx context.Context, of Subject) {
	if len(s.remoteOwners()) > 0 && !s.remote.failing.Load() && s.remote.amends(of.ID) {
		_ = s.Sync(ctx) // the remote reports its own failures
	}
}

// draftOf returns a Store that has a remote's notes in memory alone.
func draftOf(stored Stored, now func() time.Time) *Store {
	s := newStore(func() time.Time { return now().Truncate(time.Millisecond).UTC() }) // finer times would only take room
	s.loaded, s.room = true, new(stored.Room)
	for _, n := range stored.Notes {
		if s.index(n); awaitsID(n) {
			*s.room -= roomForID
		}
	}
	return s
}

// The room that a note takes beside its text, at most. That for an ID is set aside, so that a create's move always fits.
const roomForNote, roomForID = 64, 256

func awaitsID(n *journal.Note) bool { return n.Kind != "" && n.ID == "" }

func roomFor(n *journal.Note) int {
	if n == nil {
		return 0
	}
	size := roomForNote + len(n.ID) + len(n.Name) + len(n.Key) + len(n.Text)
	if awaitsID(n) {
		size += roomForID
	}
	return size
}

// takeRoom reports whether the changes fit. Those that add nothing always do.
func (s *Store) takeRoom(changes ...Change) bool {
	growth := 0
	for _, c := range changes {
		growth += roomFor(c.after) - roomFor(c.before)
	}
	if s.room == nil || growth <= 0 {
		return true
	}
	if growth > *s.room {
		return false
	}
	*s.room -= growth
	return true
}
