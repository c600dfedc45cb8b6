package mounts

import (
	"sync"
	"time"
)

// maxLookers bounds the threads that hung directories can hold.
const maxLookers = 256

// lookers runs what touches unmounted directories. That hangs only if they lie
// on a dead filesystem themselves, and then nothing can end it.
type lookers struct {
	slots chan struct{}

	mu sync.Mutex
	// overdue counts, for each path, the touches that still run after their deadline.
	overdue map[string]int
}

// hung reports whether a touch of the path is overdue. Another would only hang beside it.
func (ls *lookers) hung(path string) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.overdue[path] > 0
}

// bounded returns what touch returns, or errSlow at the deadline.
func bounded[T any](ls *lookers, path string, deadline time.Time, touch func() (T, error)) (none T, _ error) {
	timeout := time.NewTimer(time.Until(deadline))
	defer timeout.Stop()
	select {
	case ls.slots <- struct{}{}:
	case <-timeout.C:
		return none, errSlow
	}
	var found T
	var err error
	done, overdue := make(chan struct{}), false
	go func() {
		found, err = touch()
		<-ls.slots
		ls.mu.Lock()
		defer ls.mu.Unlock()
		if close(done); overdue {
			if ls.overdue[path]--; ls.overdue[path] == 0 {
				delete(ls.overdue, path)
			}
		}
	}()
	select {
	case <-done:
	case <-timeout.C:
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if overdue = !isClosed(done); overdue {
		ls.overdue[path]++
		return none, errSlow
	}
	return found, err
}
