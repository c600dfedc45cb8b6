package operation

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/redact"
)

// Record is a record of the journal as explain shows it.
type Record struct {
	// Kind is stage, publish or attach.
	Kind     string `json:"kind"`
	VolumeID string `json:"volumeId"`
	Path     string `json:"path,omitempty"`
	NodeID   string `json:"nodeId,omitempty"`
	// AttachedAs is the node ID that the driver was sent, if not NodeID.
	AttachedAs string `json:"attachedAs,omitempty"`
	PodUID     string `json:"podUid,omitempty"`
	// State is in-doubt, tearing-down, succeeded, unfinished or failed; or
	// earlier-boot for a stage whose mount a reboot has ended.
	State       string    `json:"state"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	// Pinned lists the edits that every repeat gets.
	Pinned []string `json:"pinned,omitempty"`
	// Mount says in words what is at Path now.
	Mount   string `json:"mount,omitempty"`
	Mounted bool   `json:"mounted"`
}

// Records returns the records whose volume ID, pod UID or path is the query.
func (c *Core) Records(query string) []Record {
	setup := c.enter()
	defer c.leave(setup)
	var found []Record
	for _, r := range c.Book.All() {
		shown := Record{Kind: string(r.Subject), VolumeID: r.Volume, Path: r.Place, AttachedAs: r.AttachedAs, LastSuccess: r.Success.At}
		if r.Subject == method.Attach {
			shown.Path, shown.NodeID = "", r.Place
		}
		shown.PodUID = call.PodUID(r.VolumeContext, shown.Path)
		if query == "" || query != r.Volume && query != shown.PodUID && filepath.Clean(query) != shown.Path {
			continue
		}
		shown.State, shown.Pinned = c.stateName(r), pinNames(r.Pins)
		if shown.Path != "" {
			shown.Mount, shown.Mounted = c.describeMount(setup.Setup, shown.Path)
		}
		found = append(found, shown)
	}
	return found
}

func (c *Core) stateName(r journal.Record) string {
	switch {
	case c.inDoubt(r):
		return "in-doubt"
	case r.Success.Closing:
		return "tearing-down"
	case !r.Success.IsZero():
		return "succeeded"
	case !r.Intent.IsZero():
		return "unfinished"
	case r.LeftMount:
		return "earlier-boot"
	default:
		return "failed"
	}
}

func pinNames(pins journal.Pins) []string {
	var names []string
	if pins.Readonly {
		names = append(names, "readonly")
	}
	for _, flag := range pins.AddFlags {
		names = append(names, "+"+flag)
	}
	for _, flag := range pins.RemoveFlags {
		names = append(names, "-"+flag)
	}
	return names
}

func (c *Core) describeMount(setup Setup, path string) (text string, mounted bool) {
	switch place := c.look(setup, path); {
	case !place.Evidence:
		return "unknown: " + place.Why, false
	case !place.Mounted:
		return "nothing is mounted", false
	case place.Top == nil:
		return "a mount that another hides", true
	default:
		top := place.Top
		text = top.FsType + " " + strings.Join(redact.Flags(top.Options), ",") + " on device " + top.Device
		if top.Point != path {
			text += " at " + top.Point
		}
		return text, true
	}
}
