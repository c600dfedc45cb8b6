package statedir

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/csiward/csiward/internal/wait"
)

const (
	booksFile        = "books.json"
	skippedCallsFile = "spared.json"
)

// Books remembers which of the journal's books belongs to which driver. The
// key of a book is the driver's name. Two configured drivers can share a name,
// such as a node and a controller service, and each must get its own records
// back whichever answers first after a restart.
type Books struct {
	dir Dir

	mu      sync.Mutex
	entries []book
	// unread is set while a disk that hangs has kept the saved entries from being read.
	unread bool
}

type book struct {
	Name   string `json:"name"`
	Listen string `json:"listen"`
	Key    string `json:"key"`
}

// Books reads the assignments. Without them, keys are handed out afresh.
func (d Dir) Books() *Books {
	entries, err := Load[[]book](d, booksFile)
	return &Books{dir: d, entries: entries, unread: errors.Is(err, wait.ErrNoAnswer)}
}

// Save stores the assignments, with any saved ones that were not read at first and still fit.
func (b *Books) Save() error {
	if b.unread {
		saved, err := Load[[]book](b.dir, booksFile)
		if errors.Is(err, wait.ErrNoAnswer) {
			return err
		}
		b.add(saved)
		b.unread = false
	}
	b.mu.Lock()
	entries := slices.Clone(b.entries)
	b.mu.Unlock()
	if len(entries) == 0 {
		return nil
	}
	return Save(b.dir, booksFile, entries)
}

func (b *Books) add(saved []book) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range saved {
		if b.find(func(e book) bool { return e.Key == s.Key || e.Name == s.Name && e.Listen == s.Listen }) < 0 {
			b.entries = append(b.entries, s)
		}
	}
}

// Key returns the key for the driver with this name and front socket, given
// the front sockets of all configured drivers. A driver whose socket has moved
// keeps its key.
func (b *Books) Key(name, listen string, configured []string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := b.find(func(e book) bool { return e.Name == name && e.Listen == listen }); i >= 0 {
		return b.entries[i].Key
	}
	i := b.find(func(e book) bool { return e.Name == name && !slices.Contains(configured, e.Listen) })
	if i < 0 {
		i = len(b.entries)
		b.entries = append(b.entries, book{Name: name, Key: b.freeKey(name, listen)})
	}
	b.entries[i].Listen = listen
	return b.entries[i].Key
}

// Names returns the names of the drivers that have answered on this front socket.
func (b *Books) Names(listen string) (names []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range b.entries {
		if e.Listen == listen {
			names = append(names, e.Name)
		}
	}
	return names
}

func (b *Books) freeKey(name, listen string) string {
	key := name
	for b.find(func(e book) bool { return e.Key == key }) >= 0 {
		key += "@" + listen
	}
	return key
}

func (b *Books) find(match func(book) bool) int { return slices.IndexFunc(b.entries, match) }

// SkippedCalls remembers, by front socket, the methods that crashed a driver
// when the broker called them, so that a restart does not crash it again.
type SkippedCalls struct {
	dir Dir

	mu sync.Mutex
	// methods is nil until there is something to save.
	methods map[string][]string
}

// SkippedCalls reads the methods. Without them, each is tried once more.
func (d Dir) SkippedCalls() *SkippedCalls {
	methods, _ := Load[map[string][]string](d, skippedCallsFile)
	return &SkippedCalls{dir: d, methods: methods}
}

// Of returns the methods of the driver behind a front socket.
func (s *SkippedCalls) Of(listen string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.methods[listen]
}

// Set replaces the methods of the driver behind a front socket.
func (s *SkippedCalls) Set(listen string, methods []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.methods == nil {
		s.methods = map[string][]string{}
	}
	if s.methods[listen] = methods; len(methods) == 0 {
		delete(s.methods, listen)
	}
}

// Save stores the methods.
func (s *SkippedCalls) Save() error {
	s.mu.Lock()
	methods := maps.Clone(s.methods)
	s.mu.Unlock()
	if methods == nil {
		return nil
	}
	return Save(s.dir, skippedCallsFile, methods)
}
