package statedir

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/internal/wait"
)

// answerWithin is how long anything waits for the disk.
const answerWithin = time.Second

// gate bounds reads of a disk that may hang. While one is overdue the others fail
// at once, so that they cost neither time nor threads.
type gate struct{ overdue atomic.Int32 }

// bounded returns what read does, or wait.ErrNoAnswer.
func bounded[T any](d Dir, read func() (T, error)) (T, error) {
	var value T
	err := wait.ErrNoAnswer
	if d.reads.overdue.Load() == 0 {
		ended := make(chan struct{})
		err = wait.Within(answerWithin, func() (err error) {
			defer close(ended)
			value, err = read()
			return err
		})
		if !errors.Is(err, wait.ErrNoAnswer) {
			return value, err
		}
		d.reads.overdue.Add(1)
		go func() {
			<-ended
			d.reads.overdue.Add(-1)
		}()
	}
	return *new(T), fmt.Errorf("the disk of %s hangs: %w", d.path, err)
}
