package notes

import (
	"context"
	"sync"
)

// lock waits until no other decision of the owner can read or change the
// subject's notes nor, with shared, the shared notes and the totals.
func (s *Store) lock(ctx context.Context, owner Owner, of Subject, shared bool) (unlock func(), err error) {
	unlockSubject := func() {}
	// The subject comes first, so that a call that waits for one volume keeps no other waiting.
	for of != (Subject{}) {
		key := s.lockKey(owner, of)
		if unlockSubject, err = s.locks.lock(ctx, key); err != nil {
			return nil, err
		}
		if key == s.lockKey(owner, of) {
			break
		}
		unlockSubject() // a create has tied the ID to a name meanwhile
	}
	if !shared {
		return unlockSubject, nil
	}
	unlockShared, err := s.locks.lock(ctx, lockKey{owner: owner})
	if err != nil {
		unlockSubject()
		return nil, err
	}
	return func() {
		unlockShared()
		unlockSubject()
	}, nil
}

type lockKey struct {
	owner   Owner
	subject Subject
}

// lockKey prefers the name, which is all that a repeated create has.
func (s *Store) lockKey(owner Owner, of Subject) lockKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	if of = s.notebook(owner).resolve(of); of.Name != "" {
		of = of.named()
	}
	return lockKey{owner, of}
}

// locks has a mutex for each key that is in use. Waiters go in order of
// arrival, and can give up.
type locks struct {
	mu   sync.Mutex
	used map[lockKey]*lock
}

type lock struct {
	held  chan struct{}
	users int
}

func (ls *locks) lock(ctx context.Context, key lockKey) (unlock func(), err error) {
	ls.mu.Lock()
	if ls.used == nil {
		ls.used = map[lockKey]*lock{}
	}
	l := ls.used[key]
	if l == nil {
		l = &lock{held: make(chan struct{}, 1)}
		ls.used[key] = l
	}
	l.users++
	ls.mu.Unlock()

	leave := func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(ls.used, key)
		}
	}
	unlock = func() {
		<-l.held
		leave()
	}
	select {
	case l.held <- struct{}{}:
		return unlock, nil // a free lock is taken even if ctx allows no wait
	default:
	}
	select {
	case l.held <- struct{}{}:
		return unlock, nil
	case <-ctx.Done():
		leave()
		return nil, context.Cause(ctx)
	}
}
