package wait

import (
	"errors"
	"fmt"
	"time"
)

// ErrNoAnswer marks work that Within has stopped waiting for.
var ErrNoAnswer = errors.New("no answer")

// Within runs work that cannot be cancelled, such as a system call on a disk
// that may hang, and waits for it at most limit. After that the work goes on alone.
func Within(limit time.Duration, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-time.After(limit):
		return fmt.Errorf("%w within %s", ErrNoAnswer, limit)
	}
}
