package registry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/internal/wait"
)

// patience is how long a load waits for a registry. The pull goes on after it.
const patience = time.Second

// Files is where pulled modules outlast the broker, by their references' sums.
type Files interface {
	// ReadPulled must not hang with its disk.
	ReadPulled(sum string) ([]byte, error)
	HasPulled(sum string) bool
	SavePulled(sum string, file []byte) error
}

// Cache gives a serving broker its modules without waiting long for a registry.
type Cache struct {
	files   Files
	arrived atomic.Bool

	mu    sync.Mutex
	pulls map[Reference]*attempt
}

// attempt is the latest try to get one artifact. Its results are set before done closes.
type attempt struct {
	done     chan struct{}
	artifact Artifact
	err      error
	// unsaved is set while the file may be missing or damaged. After done, only Save uses it.
	unsaved bool
	// earlier is why the attempt before this one failed.
	earlier error
}

// NewCache returns a cache over the files.
func NewCache(files Files) *Cache { return &Cache{files: files, pulls: map[Reference]*attempt{}} }

// Get returns the artifact from memory, from its file, or from a registry that
// answers promptly. A pull that takes longer goes on until ctx ends.
func (c *Cache) Get(ctx context.Context, ref Reference) (Artifact, error) {
	a := c.start(ctx, ref)
	if wait.ClosesWithin(a.done, patience) {
		return a.artifact, a.err
	}
	if a.earlier != nil {
		return Artifact{}, a.earlier
	}
	return Artifact{}, fmt.Errorf("%s is still being pulled, and is loaded when it arrives", ref)
}

func (c *Cache) start(ctx context.Context, ref Reference) *attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := &attempt{done: make(chan struct{})}
	if last := c.pulls[ref]; last != nil && (!wait.Closed(last.done) || last.err == nil) {
		return last
	} else if last != nil {
		next.earlier = last.err
	}
	c.pulls[ref] = next
	go func() {
		file, _ := c.files.ReadPulled(ref.Sum()) // a missing file fails the check, like a damaged one
		if next.artifact, next.err = unpack(ref, file); next.err != nil {
			next.artifact, next.err = Pull(ctx, ref)
			next.unsaved = true
		}
		close(next.done)
		if next.err == nil {
			c.arrived.Store(true)
		}
	}()
	return next
}

// Arrived reports whether an artifact has come since the last call.
func (c *Cache) Arrived() bool { return c.arrived.Swap(false) }

// Keep forgets the finished pulls of all other references.
func (c *Cache) Keep(refs []Reference) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.pulls, func(ref Reference, a *attempt) bool { return wait.Closed(a.done) && !slices.Contains(refs, ref) })
}

// Save writes the files that these references lack. It can hang with the disk.
func (c *Cache) Save(refs []Reference) error {
	for _, ref := range refs {
		c.mu.Lock()
		a := c.pulls[ref]
		c.mu.Unlock()
		if a == nil || !wait.Closed(a.done) || a.err != nil || !a.unsaved && c.files.HasPulled(ref.Sum()) {
			continue
		}
		if err := c.files.SavePulled(ref.Sum(), a.artifact.pack()); err != nil {
			return err
		}
		a.unsaved = false
	}
	return nil
}
