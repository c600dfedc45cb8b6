// Package calllog keeps the calls that the fault driver's instances received, in one file that outlives them.
package calllog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/csiward/csiward/conformance/internal/cue"
)

const fileName = "calls.jsonl"

// Call is one RPC as an instance saw it. It holds no secrets and no volume context.
type Call struct {
	ID         string   `json:"id"`
	Instance   string   `json:"instance"`
	Method     string   `json:"method"`
	VolumeID   string   `json:"volumeId,omitempty"`
	NodeID     string   `json:"nodeId,omitempty"`
	Path       string   `json:"path,omitempty"` // the target, or else the staging path
	Readonly   bool     `json:"readonly,omitempty"`
	MountFlags []string `json:"mountFlags,omitempty"`
	// Digest is equal for two calls exactly when their whole requests are.
	Digest string    `json:"digest"`
	Start  time.Time `json:"start"`

	// End is zero while the call runs, and for good if its instance was killed.
	End       time.Time   `json:"end,omitzero"`
	Code      cue.Code    `json:"code,omitempty"`
	Message   string      `json:"message,omitempty"`
	Faults    []cue.Fault `json:"faults,omitempty"`
	Formatted bool        `json:"formatted,omitempty"` // mkfs was started
}

// Of returns a call with its method and what the request names.
func Of(method string, request any) Call {
	c := Call{Method: method}
	if r, ok := request.(interface{ GetVolumeId() string }); ok {
		c.VolumeID = r.GetVolumeId()
	}
	if r, ok := request.(interface{ GetNodeId() string }); ok {
		c.NodeID = r.GetNodeId()
	}
	if r, ok := request.(interface{ GetStagingTargetPath() string }); ok {
		c.Path = r.GetStagingTargetPath()
	}
	if r, ok := request.(interface{ GetTargetPath() string }); ok {
		c.Path = r.GetTargetPath()
	}
	return c
}

// Running reports whether the call has no answer yet.
func (c Call) Running() bool { return c.End.IsZero() }

// Calls is a list of calls in order of arrival.
type Calls []Call

// Where returns the calls that keep accepts.
func (cs Calls) Where(keep func(Call) bool) Calls {
	return slices.DeleteFunc(slices.Clone(cs), func(c Call) bool { return !keep(c) })
}

// To returns the calls of one method.
func (cs Calls) To(method string) Calls {
	return cs.Where(func(c Call) bool { return c.Method == method })
}

// ForVolume returns the calls that name the volume.
func (cs Calls) ForVolume(id string) Calls {
	return cs.Where(func(c Call) bool { return c.VolumeID == id })
}

// ForNode returns the calls that name the node.
func (cs Calls) ForNode(id string) Calls {
	return cs.Where(func(c Call) bool { return c.NodeID == id })
}

// Peak returns the largest number of calls that ran at one time.
func (cs Calls) Peak() int {
	peak := 0
	for _, at := range cs {
		running := func(c Call) bool { return !c.Start.After(at.Start) && (c.Running() || c.End.After(at.Start)) }
		peak = max(peak, len(cs.Where(running)))
	}
	return peak
}

// Open opens the log in a backend's directory. Any number of processes may append to it at once.
func Open(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, fileName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// Record appends the call to a log. It replaces any earlier record with its ID.
func (c Call) Record(log *os.File) error { return json.NewEncoder(log).Encode(c) }

// Read returns every call recorded in a backend's directory.
func Read(dir string) (Calls, error) {
	text, err := os.ReadFile(filepath.Join(dir, fileName))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	calls := Calls{}
	index := map[string]int{}
	for line := range bytes.Lines(text) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // still being written
		}
		var c Call
		if err := json.Unmarshal(line, &c); err != nil {
			return nil, fmt.Errorf("reading %s: %w", fileName, err)
		}
		if i, seen := index[c.ID]; seen {
			calls[i] = c
			continue
		}
		index[c.ID] = len(calls)
		calls = append(calls, c)
	}
	return calls, nil
}
