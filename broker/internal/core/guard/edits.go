package guard

import (
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// MaxNodeIDs is the most node IDs under which one detach is sent.
const MaxNodeIDs = 64

// Edits returns the edits that a policy may make, and a refusal for each of the
// others (G6, G7, G8).
func Edits(m *method.Method, driver *policy.Driver, grants Grants, asked *policy.Edits) (*policy.Edits, []*Refusal) {
	var refusals []*Refusal
	drop := func(refusal *Refusal) bool {
		if refusal != nil {
			refusals = append(refusals, refusal)
		}
		return refusal != nil
	}
	e := asked.CloneVT()
	if e.Readonly && drop(setReadonly(m, driver)) {
		e.Readonly = false
	}
	e.AddMountFlags = slices.DeleteFunc(e.AddMountFlags, func(flag string) bool { return drop(addFlag(m, flag)) })
	e.RemoveMountFlags = slices.DeleteFunc(e.RemoveMountFlags, func(flag string) bool { return drop(removeFlag(m, flag)) })
	if len(e.VolumeContext) > 0 && drop(hasField(m, m.Has("volume_context"), "volume_context")) {
		e.VolumeContext = nil
	}
	if len(e.PublishContext) > 0 && drop(hasField(m, m.Has("publish_context"), "publish_context")) {
		e.PublishContext = nil
	}
	if len(e.Parameters) > 0 && drop(hasField(m, m.Has("parameters"), "parameters")) {
		e.Parameters = nil
	}
	if e.NodeId != "" && drop(nodeID(m, grants, e.NodeId)) {
		e.NodeId = ""
	}
	return e, refusals
}

func hasField(m *method.Method, has bool, field string) *Refusal {
	if !has {
		return refuse("G6", m.Name+" has no "+field)
	}
	return nil
}

func setReadonly(m *method.Method, driver *policy.Driver) *Refusal {
	if m.Name == policy.ControllerPublishVolume && !slices.Contains(driver.GetControllerCapabilities(), "PUBLISH_READONLY") {
		return refuse("G6", "readonly may be set on an attach only if the driver has PUBLISH_READONLY")
	}
	return hasField(m, m.Has("readonly"), "readonly")
}

func addFlag(m *method.Method, flag string) *Refusal {
	words := strings.Fields(flag)
	switch {
	case !slices.Equal(policy.SplitFlags([]string{flag}), []string{flag}) || strings.Count(flag, `"`)%2 != 0:
		return refuse("G6", "each added mount flag must be one whole flag")
	case slices.ContainsFunc(words, loosens):
		return refuse("G6", "read-only only tightens, so "+strconv.Quote(redact.Flags([]string{flag})[0])+" cannot be added")
	default:
		return pinnable(m, flag)
	}
}

func removeFlag(m *method.Method, flag string) *Refusal {
	if slices.Contains([]string{"ro", "r", "readonly", "read-only"}, flagName(flag)) {
		return refuse("G6", "read-only only tightens, so "+strconv.Quote(flag)+" cannot be removed")
	}
	return pinnable(m, flag)
}

// loosens reports whether a mount helper may read the flag as "writable".
func loosens(flag string) bool {
	switch flagName(flag) {
	case "rw", "w", "read-write", "readwrite", "defaults", "noro":
		return true
	case "ro", "readonly", "read-only":
		return strings.Contains(flag, "=")
	default:
		return false
	}
}

func flagName(flag string) string {
	name, _, _ := strings.Cut(flag, "=")
	return strings.ToLower(strings.Trim(name, `-" `))
}

func pinnable(m *method.Method, flag string) *Refusal {
	if redact.Flags([]string{flag})[0] != flag {
		return refuse("G8", "a flag edit is stored in the journal, so it cannot hold a credential")
	}
	return hasField(m, m.Has("volume_capability", "volume_capabilities"), "mount flags")
}

func nodeID(m *method.Method, grants Grants, id string) *Refusal {
	switch {
	case m.Subject != method.Attach:
		return refuse("G6", "node_id may be changed only on an attach or a detach")
	case !grants.Has(policy.Grant_NODE_ID):
		return refuse("G6", "the policy lacks the nodeId grant")
	case strings.TrimSpace(id) == "":
		return refuse("G7", "an empty node ID means every node")
	default:
		return nil
	}
}

// SendEach says whether a detach may be sent under these node IDs (G7).
func SendEach(m *method.Method, requested string, grants Grants, each *policy.SendEach) *Refusal {
	switch ids := each.NodeIds; {
	case m.Name != policy.ControllerUnpublishVolume:
		return refuse("G7", "only a detach is sent under several node IDs")
	case len(ids) == 0 || len(ids) > MaxNodeIDs:
		return refuse("G7", "a detach is sent under 1 to "+strconv.Itoa(MaxNodeIDs)+" node IDs")
	case requested != "" && ids[0] != requested:
		return refuse("G7", "the node ID that the caller named must come first")
	}
	for _, id := range each.NodeIds {
		if refusal := nodeID(m, grants, id); refusal != nil {
			return refusal
		}
	}
	return nil
}

// Pinned returns the readonly and flag edits that an attempt must have whatever
// the policies ask, and whether they are fixed (G6). They stay fixed while the
// driver may hold a mount or an attachment. One that predates the policy has no pins.
func Pinned(s State, history policy.History) (journal.Pins, bool) {
	r := s.Record
	switch {
	case r.AccessMode != s.Request.AccessMode && !s.Path.Mounted && (s.succeeded() || s.Method.Node && !r.Pins.IsZero()):
		// This is no repeat of the pinned call, whose teardown may have passed the broker by.
		return journal.Pins{}, false
	case r.Success.Lapsed && r.Pins.IsZero() && s.Path.Evidence && !s.Path.Mounted && !s.InDoubt:
		return journal.Pins{}, false
	}
	clean := history == policy.History_FIRST && s.Path.Evidence && !Leftover(s)
	fixed := history == policy.History_REPEAT || s.InDoubt || !s.Record.Pins.IsZero() && !clean
	return s.Record.Pins, fixed
}

// Repin refuses the readonly and flag edits that would change fixed pins (G6).
func Repin(pins, asked journal.Pins) *Refusal {
	if !journal.PinsOf(call.Merge(pins.Into(nil), asked.Into(nil))).Equal(pins) {
		return refuse("G6", "the volume is already set up without this edit, which takes effect after its teardown")
	}
	return nil
}

// EditReply returns the reply with the edits, or unchanged if they do not fit it (G6).
func EditReply(m *method.Method, reply []byte, edits *policy.ReplyEdits) ([]byte, *Refusal) {
	edited, err := call.EditReply(m, reply, edits)
	if err != nil {
		return reply, refuse("G6", err.Error())
	}
	return edited, nil
}

// LostPins returns the pins that a mount must have been made with, for a repeat
// that got ALREADY_EXISTS where the journal knows of no attempt that may have made
// the mount (G6). Without them a lost journal would fail every refresh until teardown.
// They only ever ask for what the caller's access mode means and the mount already is.
func LostPins(s State) journal.Pins {
	top, r := s.Path.Top, s.Request
	// A doubt without an intent is that of another repeat over this mount, which cannot have made it.
	known := s.succeeded() && !s.Record.Success.Lapsed || !s.Record.Intent.IsZero() || !s.Record.Pins.IsZero()
	switch {
	case top == nil, known, s.Taken, !r.AccessMode.ReaderOnly(), r.AccessType != policy.AccessType_FILESYSTEM,
		!slices.Contains(top.Options, "ro") && !slices.Contains(top.SuperOptions, "ro"):
		return journal.Pins{}
	case s.Method.Subject == method.Publish:
		return journal.Pins{Readonly: !r.Readonly}
	case slices.Contains(r.MountFlags, "ro"):
		return journal.Pins{}
	default:
		return journal.Pins{AddFlags: []string{"ro"}}
	}
}

// Identity is what the driver itself has said of who and where it is.
type Identity struct {
	// NodeID is empty until the driver has answered NodeGetInfo.
	Name, NodeID string
}

// KeepsIdentity says whether a policy's own reply may reach the caller (G6). Under
// another node ID, disks would be attached to and detached from another machine.
func KeepsIdentity(m *method.Method, reply []byte, driver Identity) *Refusal {
	switch m.Name {
	case policy.GetPluginInfo:
		var info csi.GetPluginInfoResponse
		if proto.Unmarshal(reply, &info) != nil || info.GetName() != driver.Name {
			return refuse("G6", "an answer must keep the driver's name, "+strconv.Quote(driver.Name))
		}
	case policy.NodeGetInfo:
		if driver.NodeID == "" {
			return refuse("G6", "an answer must keep the node's ID, which the driver has not told yet")
		}
		if call.Reply(m, reply).GetNodeId() != driver.NodeID {
			return refuse("G6", "an answer must keep the node's ID, "+strconv.Quote(driver.NodeID))
		}
	}
	return nil
}

// Notes returns the changes without the call's secrets (G8). A note acts only
// through a later decision, which passes the guards like any other.
//
// Keys are scrubbed only for a policy that is shown secrets. Another's key can
// equal one only by chance, as when a user name is also a namespace, and the
// policy would never find its note again.
func Notes(secrets redact.Secrets, grants Grants, asked []*policy.NoteChange) []*policy.NoteChange {
	scrub := func(text string) string { return strings.ToValidUTF8(secrets.Scrub(text), "\uFFFD") }
	scrubbed := make([]*policy.NoteChange, len(asked))
	for i, c := range asked {
		c = c.CloneVT()
		if c.Text = scrub(c.Text); grants.Has(policy.Grant_SECRETS) {
			c.Key = scrub(c.Key)
		}
		scrubbed[i] = c
	}
	return scrubbed
}
