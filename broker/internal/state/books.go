package state

import (
	"slices"
	"sync"
)

const booksFile = "books.json"

// Books remembers which of the journal's books belongs to which driver. The
// key of a book is the driver's name. Two configured drivers can share a name,
// such as a node and a controller service, and each must get its own records
// back whichever answers first after a restart.
type Books struct {
	dir Dir

	mu      sync.Mutex
	entries []book
}

type book struct {
	Name   string `json:"name"`
	Listen string `json:"listen"`
	Key    string `json:"key"`
}

// Books reads the assignments. Without them, keys are handed out afresh.
func (d Dir) Books() *Books {
	entries, _ := Load[[]book](d, booksFile)
	return &Books{dir: d, entries: entries}
}

// Key returns the key for the driver with this name and front socket, given
// the front sockets of all configured drivers. A driver whose socket has moved
// keeps its key. The key is valid even if it could not be saved.
func (b *Books) Key(name, listen string, configured []string) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := b.find(func(e book) bool { return e.Name == name && e.Listen == listen }); i >= 0 {
		return b.entries[i].Key, nil
	}
	i := b.find(func(e book) bool { return e.Name == name && !slices.Contains(configured, e.Listen) })
	if i < 0 {
		i = len(b.entries)
		b.entries = append(b.entries, book{Name: name, Key: b.freeKey(name, listen)})
	}
	b.entries[i].Listen = listen
	return b.entries[i].Key, Save(b.dir, booksFile, b.entries)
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
