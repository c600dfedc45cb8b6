// Package backend is the fault driver's storage system: a directory that any number of instances share.
package backend

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// State is the content of state.json. Its maps are keyed by ID, and Mounts by path.
type State struct {
	Nodes     map[string]Node     `json:"nodes"`
	Volumes   map[string]*Volume  `json:"volumes"`
	Snapshots map[string]Snapshot `json:"snapshots"`
	Mounts    map[string]Mount    `json:"mounts"`
}

// Node is a machine that volumes can be attached to.
type Node struct {
	// Slots is how many volumes it really takes; 0 means any number.
	Slots int `json:"slots,omitempty"`
}

// Volume is a disk, with its attachments by node ID.
type Volume struct {
	CapacityBytes int64                 `json:"capacityBytes"`
	Attachments   map[string]Attachment `json:"attachments"`
	// Readonly disks were created for reader-only access, and their devices refuse writes.
	Readonly     bool              `json:"readonly,omitempty"`
	Context      map[string]string `json:"context,omitempty"`
	Tier         string            `json:"tier,omitempty"`
	FromSnapshot string            `json:"fromSnapshot,omitempty"`
	FromVolume   string            `json:"fromVolume,omitempty"`
}

// Attachment is a volume's presence on one node.
type Attachment struct {
	Readonly bool `json:"readonly"`
}

// Snapshot is a copy of a volume's image.
type Snapshot struct {
	VolumeID  string    `json:"volumeId"`
	GroupID   string    `json:"groupId,omitempty"`
	SizeBytes int64     `json:"sizeBytes"`
	Created   time.Time `json:"created"`
}

// Mount is what a stage or publish was asked for. Only the mount table says whether it is live.
type Mount struct {
	VolumeID string `json:"volumeId"`
	Readonly bool   `json:"readonly,omitempty"`
	Staging  bool   `json:"staging,omitempty"`
}

// Backend is a handle on the directory. It is safe for concurrent use, also across processes.
type Backend struct{ dir string }

// Open creates the directory if need be.
func Open(dir string) (Backend, error) {
	if err := os.MkdirAll(filepath.Join(dir, "images"), 0o750); err != nil {
		return Backend{}, fmt.Errorf("creating the backend: %w", err)
	}
	return Backend{dir: dir}, nil
}

// Dir returns the directory.
func (b Backend) Dir() string { return b.dir }

// Image returns the file that holds the blocks of a volume or snapshot.
func (b Backend) Image(id string) string { return filepath.Join(b.dir, "images", id) }

// Share returns the directory that volumes of the named share bind.
func (b Backend) Share(name string) string { return filepath.Join(b.dir, "shares", name) }

// Content returns the file that volumes are filled from, as a secret store would fill them.
func (b Backend) Content() string { return filepath.Join(b.dir, "content") }

func (b Backend) stateFile() string { return filepath.Join(b.dir, "state.json") }

// Read returns the state after the last finished Update.
func (b Backend) Read() (*State, error) {
	state := &State{
		Nodes: map[string]Node{}, Volumes: map[string]*Volume{},
		Snapshots: map[string]Snapshot{}, Mounts: map[string]Mount{},
	}
	text, err := os.ReadFile(b.stateFile())
	if errors.Is(err, os.ErrNotExist) {
		return state, nil
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, state); err != nil {
		return nil, fmt.Errorf("reading %s: %w", b.stateFile(), err)
	}
	return state, nil
}

// Update runs change alone, and stores its result unless it fails. A process
// that is killed at any point leaves the old state or the new one.
func (b Backend) Update(change func(*State) error) error {
	lock, err := os.Open(b.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("locking the backend: %w", err)
	}
	state, err := b.Read()
	if err != nil {
		return err
	}
	if err := change(state); err != nil {
		return err
	}
	text, err := json.Marshal(state)
	if err != nil {
		return err
	}
	next := b.stateFile() + ".next"
	if err := os.WriteFile(next, text, 0o600); err != nil {
		return err
	}
	return os.Rename(next, b.stateFile())
}
