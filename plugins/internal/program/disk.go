package program

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/singleflight"
)

const dirWait = time.Second

// dirChecks keeps a hung disk to one blocked thread for each directory.
var dirChecks singleflight.Group

// checkDir makes a directory, and fails if its disk does not take that write promptly.
// The disk may have hung since the load, and calls wait for a program's restart.
func checkDir(dir string) error {
	checked := dirChecks.DoChan(dir, func() (any, error) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		return nil, os.Chtimes(dir, time.Time{}, time.Now())
	})
	select {
	case result := <-checked:
		return result.Err
	case <-time.After(dirWait):
		return fmt.Errorf("a write to %s did not finish within %s", dir, dirWait)
	}
}
