package cases

import (
	"cmp"
	"path"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// Facts is how things stand when the call arrives.
type Facts struct {
	// History is as stated, or else the usual one for the call.
	History       policy.History
	HistoryStated bool
	// LastRequest is the stage, publish or attach that the call repeats or tears
	// down; nil for other calls. It, LastSuccess and Pinned count for a repeat.
	LastRequest proto.Message
	LastSuccess Age
	Pinned      journal.Pins
	// LastAttempt, if set, is how this same call ended just before.
	LastAttempt *Answer
	// PassedBy is set if a call has reached the path without the broker since the last one that it saw.
	PassedBy bool
	// HeldCalls were held on suspicion before this one, the first HeldFor ago.
	HeldCalls int
	HeldFor   time.Duration
	// Staged is set if a publish's stage is on record.
	Staged          bool
	Target, Staging *PathState
	LivePublishes   []string
	Attachments     []Attachment
	// Reported, if set, is the answer to the core's ControllerGetVolume.
	Reported         *Reported
	PersistentVolume *policy.PersistentVolume
	// VolumeUnknown is set if the PV cannot be read, and VolumeUnconfirmed if only the broker's copy can.
	VolumeUnknown, VolumeUnconfirmed bool
	FormerNode                       *policy.FormerNode
	Disk                             *policy.Disk
	Notes                            []Notes
	// Deaths are the driver's earlier ones, newest first.
	Deaths []Death
	// AllDeaths, unless nil, is just what the policies are told of those.
	AllDeaths  []*policy.Death
	OldRecords OldRecords
	// Now is zero for the real time.
	Now    time.Time
	Random uint64
}

// OldRecords are those of a stage or a publish that no longer counts as done, as after a reboot.
type OldRecords struct {
	// LeftMount has an entry for each record.
	LeftMount map[method.Subject]bool
	// Request is the one that made them.
	Request proto.Message
}

// Attachment is a recorded one.
type Attachment struct {
	VolumeID, NodeID, AttachedAs string
	Confirmed                    Age
}

// Reported is where the driver says that the volume is attached.
type Reported struct {
	Code    policy.Code
	NodeIDs []string
}

// SetUp returns the stage, publish or attach that the case's call is or undoes, if any.
func (c *Case) SetUp() *method.Method {
	if c.Method.SetsUp() {
		return c.Method
	}
	return c.Method.Opposite
}

func (c *Case) readFacts(n *yamldoc.Node) Facts {
	keys := n.Fields("history", "lastSuccess", "lastRequest", "pinned", "lastAttempt", "passedBy", "suspected", "staged", "target", "staging",
		"livePublishes", "attachments", "reported", "persistentVolume", "formerNode", "disk", "notes", "deaths", "allDeaths", "oldRecords", "now", "random")
	c.dropInapplicable(keys)
	c.dropPast(keys)
	f := Facts{
		LastSuccess: readAge(keys["lastSuccess"]), Pinned: readPins(keys["pinned"]), Staged: boolOr(keys["staged"], keys["oldRecords"].Get("staging") == nil),
		Target: readPathState(keys["target"]), Staging: readPathState(keys["staging"]), LivePublishes: readPaths(keys["livePublishes"]),
		Reported: readReported(keys["reported"]), Disk: readDisk(keys["disk"]), AllDeaths: readAllDeaths(keys["allDeaths"]), OldRecords: c.readOldRecords(keys["oldRecords"]),
	}
	c.readPersistentVolume(&f, keys["persistentVolume"])
	if setUp := c.SetUp(); setUp != nil {
		f.History, f.HistoryStated = c.readHistory(keys), keys["history"] != nil
		f.LastRequest = c.readLastRequest(setUp, keys["lastRequest"])
	}
	for _, key := range []string{"lastRequest", "pinned"} {
		if keys[key] != nil && f.LastSuccess.Never {
			keys[key].Problem("describes the last success, and lastSuccess is never; remove one of them")
		}
	}
	if keys["lastAttempt"] != nil {
		f.LastAttempt = new(c.readAnswer(keys["lastAttempt"]))
	}
	suspected := keys["suspected"].Fields("calls", "for")
	calls, _ := suspected["calls"].Int()
	f.PassedBy, f.HeldCalls, f.HeldFor = boolOr(keys["passedBy"], false), int(calls), durationOr(suspected["for"], 0)
	for _, item := range keys["attachments"].Items() {
		f.Attachments = append(f.Attachments, c.readAttachment(item))
	}
	for _, word := range words(keys["deaths"], "kind of death", string(Alone), string(Shared), string(Elsewhere)) {
		f.Deaths = append(f.Deaths, Death(word))
	}
	f.FormerNode = readFormerNode(keys["formerNode"])
	f.Notes = readNotes(keys["notes"], "age", "elsewhere")
	f.Now = csiyaml.Time(keys["now"])
	random, _ := keys["random"].Int()
	f.Random = uint64(random) //nolint:gosec // any bits will do
	return f
}

func (c *Case) readLastRequest(setUp *method.Method, n *yamldoc.Node) proto.Message {
	request := csiyaml.Request(setUp, c.Request)
	if attach, ok := request.(*csi.ControllerPublishVolumeRequest); ok && attach.NodeId == "" {
		attach.NodeId = csiyaml.Node // a detach from every node undoes an attach to one
	}
	fixed := []string{"volumeId", "nodeId", "targetPath"}
	if setUp.Subject == method.Stage {
		fixed = append(fixed, "stagingPath", "stagingTargetPath")
	}
	for _, key := range fixed {
		if n.Get(key) != nil {
			n.Get(key).Problem("would make the last request about another volume or place than the call; remove it")
		}
	}
	if capability := n.Get("volumeCapability"); capability != nil && !capability.IsSet() {
		capability.Problem("is required of a request that succeeded; remove this line")
	}
	csiyaml.Fill(request, n)
	return request
}

// dropInapplicable refuses the facts that no policy could see in this call.
func (c *Case) dropInapplicable(keys map[string]*yamldoc.Node) {
	m := c.Method
	needs := func(fit bool, what string, names ...string) {
		for _, name := range names {
			if !fit && keys[name] != nil {
				keys[name].Problem("is a fact of %s, not of %s; remove it", what, m.Name)
				delete(keys, name)
			}
		}
	}
	needs(m.Subject != "", "a stage, a publish, an attach or their opposites", "history", "lastSuccess", "lastRequest", "pinned")
	needs(m.SetsUp(), "a stage, a publish or an attach", "lastAttempt")
	needs(m.SetsUp() && m.Node, "a stage or a publish", "passedBy")
	needs(m.Subject != "" && m.Node, "a stage, a publish or their opposites", "oldRecords")
	ofVolume := m.Has("volume_id", "source_volume_id")
	needs(ofVolume, "a call with a volume ID", "persistentVolume", "reported")
	// In a sequence the records are there for the later calls too.
	needs(ofVolume || m.Name == policy.ListVolumes || c.Position > 0, "ListVolumes or a call with a volume ID", "attachments")
	needs(m.Changes(), "a call that changes state", "suspected")
	needs(m.Name == policy.ControllerUnpublishVolume, "a detach", "formerNode")
	needs(showsDisk(m), "a stage, a publish or a node expansion", "disk")
	needs(m.Subject == method.Publish, "a publish or an unpublish", "staged")
	needs(m.Has("target_path", "volume_path", "volume_publish_path"), "a call with a target path", "target")
	needs(m.Has("staging_target_path") || m.Subject == method.Publish, "a call with a staging path", "staging", "livePublishes")
}

func (c *Case) readHistory(keys map[string]*yamldoc.Node) policy.History {
	ofRepeat := cmp.Or(keys["lastSuccess"], keys["lastRequest"], keys["pinned"]) != nil
	switch word, stated := keys["history"].Word("history", "first", "repeat", "unknown"); {
	case word == "repeat", !stated && (ofRepeat || c.Method.Teardown() && cmp.Or(keys["attachments"], keys["formerNode"], keys["oldRecords"]) == nil):
		return policy.History_REPEAT
	case ofRepeat && stated:
		keys["history"].Problem("is %s, but lastSuccess, lastRequest and pinned describe a repeat; write repeat, or remove them", word)
	case word == "first" && (c.Method.Teardown() || !c.Method.Node):
		keys["history"].Problem("only a stage or a publish can be first; write unknown for a call with no record")
	case word != "unknown" && c.Method.SetsUp() && c.Method.Node:
		return policy.History_FIRST
	}
	return policy.History_HISTORY_UNKNOWN
}

func readPins(n *yamldoc.Node) journal.Pins {
	keys := n.Fields("readonly", "addMountFlags", "removeMountFlags")
	return journal.Pins{Readonly: boolOr(keys["readonly"], false), AddFlags: texts(keys["addMountFlags"]), RemoveFlags: texts(keys["removeMountFlags"])}
}

func readPaths(n *yamldoc.Node) []string {
	var paths []string
	for _, item := range n.Items() {
		if p, ok := yamldoc.As(item, "an absolute path; start it with /", func(text string) (string, bool) { return text, path.IsAbs(text) }); ok {
			paths = append(paths, p)
		}
	}
	return paths
}

func (c *Case) readAttachment(n *yamldoc.Node) Attachment {
	a := Attachment{VolumeID: csiyaml.Volume, Confirmed: readAge(nil)}
	if r, ok := c.Request.(interface{ GetVolumeId() string }); ok {
		a.VolumeID = r.GetVolumeId()
	}
	if n.IsScalar() {
		a.NodeID = textOr(n, "")
		return a
	}
	keys := n.Fields("volumeId", "nodeId", "attachedAs", "confirmed")
	return Attachment{textOr(keys["volumeId"], a.VolumeID), textOr(keys["nodeId"], csiyaml.Node), textOr(keys["attachedAs"], ""), readAge(keys["confirmed"])}
}

func readReported(n *yamldoc.Node) *Reported {
	switch {
	case n == nil:
		return nil
	case n.IsMapping():
		code, _ := readCode(n.Fields("code")["code"])
		return &Reported{Code: code}
	default:
		return &Reported{NodeIDs: texts(n)}
	}
}

func readFormerNode(n *yamldoc.Node) *policy.FormerNode {
	if !n.IsSet() {
		return nil
	}
	keys := n.Fields("name", "nodeIds", "doubt", "pending")
	return &policy.FormerNode{Name: textOr(keys["name"], ""), NodeIds: texts(keys["nodeIds"]), Doubt: textOr(keys["doubt"], ""), Pending: boolOr(keys["pending"], false)}
}

func (c *Case) readOldRecords(n *yamldoc.Node) OldRecords {
	if n == nil {
		return OldRecords{}
	}
	keys := n.Fields("staging", "target", "request")
	old := OldRecords{map[method.Subject]bool{}, c.readLastRequest(c.SetUp(), keys["request"])}
	for key, subject := range map[string]method.Subject{"staging": method.Stage, "target": method.Publish} {
		if word, ok := keys[key].Word("state", string(Mounted), string(Empty)); ok {
			old.LeftMount[subject] = word == string(Mounted)
		}
	}
	if keys["target"] != nil && c.Method.Subject != method.Publish {
		keys["target"].Problem("is a fact of a call with a target path, not of %s; remove it", c.Method.Name)
	}
	return old
}

func (c *Case) readPersistentVolume(f *Facts, n *yamldoc.Node) {
	if n.IsScalar() {
		_, f.VolumeUnknown = n.Word("value", "unknown")
	}
	if !n.IsSet() || n.IsScalar() {
		return
	}
	keys := n.Fields("name", "labels", "storageClass", "claimNamespace", "claimName", "unconfirmed")
	if f.VolumeUnconfirmed = boolOr(keys["unconfirmed"], false); f.VolumeUnconfirmed && !c.Method.Delete {
		keys["unconfirmed"].Problem("the broker confirms a PV only before a delete; write persistentVolume: unknown")
	}
	if r, ok := c.Request.(interface{ GetVolumeContext() map[string]string }); ok && r.GetVolumeContext()["csi.storage.k8s.io/ephemeral"] == "true" {
		n.Problem("an inline volume never has one; remove this, or csi.storage.k8s.io/ephemeral from the request")
	}
	pv := &policy.PersistentVolume{
		Name: textOr(keys["name"], "pv-1"), Labels: map[string]string{}, StorageClass: textOr(keys["storageClass"], ""),
		ClaimNamespace: textOr(keys["claimNamespace"], ""), ClaimName: textOr(keys["claimName"], ""),
	}
	for _, label := range keys["labels"].Entries() {
		pv.Labels[label.Key()] = textOr(label, "")
	}
	f.PersistentVolume = pv
}
