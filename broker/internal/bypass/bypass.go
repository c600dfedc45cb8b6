// Package bypass keeps the operator's switches that stop policies acting. They
// live in a file in stateDir, so they outlast the broker and can be set
// without one.
package bypass

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/broker/internal/state"
	"github.com/csiward/csiward/broker/internal/watch"
)

const (
	file = "bypass.json"
	// MaxRules bounds the work that Covers does on every call.
	MaxRules = 256
	lockWait = 2 * time.Second
)

// Scope is a set of decisions. An empty field stands for every policy, or
// every volume.
type Scope struct {
	Policy string `json:"policy,omitempty"`
	Volume string `json:"volumeId,omitempty"`
}

// Contains reports whether all of other lies within s.
func (s Scope) Contains(other Scope) bool {
	return (s.Policy == "" || s.Policy == other.Policy) && (s.Volume == "" || s.Volume == other.Volume)
}

func (s Scope) String() string {
	policy, volume := "every policy", "every volume"
	if s.Policy != "" {
		policy = "policy " + s.Policy
	}
	if s.Volume != "" {
		volume = "volume " + s.Volume
	}
	return policy + " for " + volume
}

// Rule bypasses a scope.
type Rule struct {
	Scope
	Since time.Time `json:"since"`
}

// Change turns a bypass on, or turns off every rule within its scope.
type Change struct {
	Scope
	On bool `json:"on"`
}

// ErrNotSaved marks a change that holds in this process only.
var ErrNotSaved = errors.New("the bypass could not be saved")

// Switches is the rules in force. It is safe for concurrent use.
type Switches struct {
	dir   state.Dir
	rules atomic.Pointer[[]Rule]

	mu      sync.Mutex
	stamp   watch.Stamp
	unsaved bool
}

// New returns the switches of dir, all off until Refresh has read them.
func New(dir state.Dir) *Switches {
	s := &Switches{dir: dir}
	s.rules.Store(&[]Rule{})
	return s
}

// Covers reports whether the policy is bypassed for the volume.
func (s *Switches) Covers(policy, volume string) bool {
	return slices.ContainsFunc(*s.rules.Load(), func(r Rule) bool { return r.Contains(Scope{policy, volume}) })
}

// Rules returns the rules, oldest first.
func (s *Switches) Rules() []Rule { return append([]Rule{}, *s.rules.Load()...) }

// Refresh reads the file if it has changed. A file that cannot be understood
// shows that someone wanted a policy stopped, but not which: then every policy
// is bypassed, and the error says so.
func (s *Switches) Refresh() (changed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refresh()
}

func (s *Switches) refresh() (bool, error) {
	stamp := watch.StampOf(s.dir.Path(file))
	if stamp == s.stamp {
		return false, nil
	}
	s.stamp, s.unsaved = stamp, false
	rules, err := state.Load[[]Rule](s.dir, file)
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	if err != nil {
		rules = []Rule{{Since: time.Now().UTC()}}
		err = fmt.Errorf("%w; every policy is bypassed until you run: csiward bypass off", err)
	}
	s.rules.Store(&rules)
	return true, err
}

// Apply makes the change at once and reports whether any rule came or went.
// After ErrNotSaved the change holds all the same.
func (s *Switches) Apply(ctx context.Context, c Change) (changed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	// The lock only orders writers. Without it the switch must still work.
	if lock, err := s.dir.LockFile(ctx, file); err == nil {
		defer lock.Close() //nolint:errcheck // nothing was written to it
	}
	_, _ = s.refresh() // a damaged file is replaced below

	before := s.Rules()
	rules := c.appliedTo(before)
	if len(rules) > MaxRules {
		return false, fmt.Errorf("there are already %d bypasses; turn some off, or bypass the policy for every volume", MaxRules)
	}
	s.rules.Store(&rules)
	return len(rules) != len(before), s.save()
}

// Flush saves what Apply could not.
func (s *Switches) Flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A file that someone has written since is the later word.
	if !s.unsaved || s.stamp != watch.StampOf(s.dir.Path(file)) {
		return nil
	}
	return s.save()
}

func (s *Switches) save() error {
	err := state.Save(s.dir, file, s.Rules())
	if s.unsaved = err != nil; s.unsaved {
		return fmt.Errorf("%w: %w", ErrNotSaved, err)
	}
	s.stamp = watch.StampOf(s.dir.Path(file))
	return nil
}

func (c Change) appliedTo(rules []Rule) []Rule {
	rules = slices.Clone(rules)
	if !c.On {
		return slices.DeleteFunc(rules, func(r Rule) bool { return c.Contains(r.Scope) })
	}
	if slices.ContainsFunc(rules, func(r Rule) bool { return r.Scope == c.Scope }) {
		return rules
	}
	return append(rules, Rule{Scope: c.Scope, Since: time.Now().UTC().Truncate(time.Second)})
}
