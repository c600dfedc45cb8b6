package cases

import (
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/broker/internal/state/journal"
)

// This file has the forms of what the journal holds from earlier calls.

// Age is how long ago something happened, if it has.
type Age struct {
	Ago   time.Duration
	Never bool
}

const usualAge = time.Minute

var age = pointer(form[Age]{func(n *yamldoc.Node) (Age, bool) {
	if n.IsWord("never") {
		return Age{Never: true}, true
	}
	ago, ok := n.Duration()
	return Age{Ago: ago}, ok
}, func(a Age) *yaml.Node {
	if a.Never {
		return csiyaml.Plain("never")
	}
	return span.write(a.Ago)
}})

// Suspected counts the calls that were kept back on suspicion before this one. The first was For ago.
type Suspected struct {
	Calls int64
	For   time.Duration
}

var suspected = object(Suspected{}, func(s *Suspected) []key {
	return []key{declare("calls", &s.Calls, number), declare("for", &s.For, duration)}
}).onOneLine()

var pins = object(journal.Pins{}, func(p *journal.Pins) []key {
	return []key{declare("readonly", &p.Readonly, flag), declare("addMountFlags", &p.AddFlags, texts), declare("removeMountFlags", &p.RemoveFlags, texts)}
})

// Earlier is the request of an earlier stage, publish or attach.
type Earlier struct {
	Request proto.Message
	// Differences is what a replay writes. A journal keeps only parts of a request, so it has no Request to write.
	Differences *yaml.Node
}

// SetUp returns the stage, publish or attach that the case's call is or undoes, if any.
func (c *Case) SetUp() *method.Method {
	if c.Method.SetsUp() {
		return c.Method
	}
	return c.Method.Opposite
}

// earlier starts from the call's own request, so it has a value even if the key is absent.
func (c *Case) earlier() form[Earlier] {
	return form[Earlier]{func(n *yamldoc.Node) (Earlier, bool) {
		setUp := c.SetUp()
		if setUp == nil {
			return Earlier{}, false
		}
		request := csiyaml.Request(setUp, c.Request)
		if attach, ok := request.(*csi.ControllerPublishVolumeRequest); ok && attach.NodeId == "" {
			attach.NodeId = csiyaml.Node // a detach from every node undoes an attach to one
		}
		fixed := []string{"volumeId", "nodeId", "targetPath"}
		if setUp.Subject == method.Stage {
			fixed = append(fixed, "stagingPath", "stagingTargetPath")
		}
		for _, name := range fixed {
			if n.Get(name) != nil {
				n.Get(name).Problem("would make the last request about another volume or place than the call; remove it")
			}
		}
		if capability := n.Get("volumeCapability"); capability != nil && !capability.IsSet() {
			capability.Problem("is required of a request that succeeded; remove this line")
		}
		csiyaml.Fill(request, n)
		return Earlier{Request: request}, true
	}, func(e Earlier) *yaml.Node { return e.Differences }}
}

func (c *Case) lastAttempt() form[*Answer] {
	whole := c.answer().onOneLine()
	return pointer(form[Answer]{whole.read, func(a Answer) *yaml.Node {
		if a.Delivery == Lost {
			return csiyaml.Plain(string(Lost))
		}
		return whole.write(a)
	}})
}

// OldRecords are those of a stage or a publish that no longer counts as done, as after a reboot.
type OldRecords struct {
	// Staging and Target say what each record's call had left. They are empty where there is no record.
	Staging, Target State
	// Earlier is the request that made them.
	Earlier
}

func (c *Case) oldRecords() form[OldRecords] {
	return object(OldRecords{}, func(old *OldRecords) []key {
		left := choice("state", Mounted, Empty)
		return []key{declare("staging", &old.Staging, left), declare("target", &old.Target, left), declare("request", &old.Earlier, c.earlier())}
	}).checked(func(n *yamldoc.Node, _ OldRecords) {
		if n.Get("target") != nil && c.Method.Subject != method.Publish {
			n.Get("target").Problem("is a fact of a call with a target path, not of %s; remove it", c.Method.Name)
		}
	})
}

// Attachment is a recorded one.
type Attachment struct {
	VolumeID, NodeID, AttachedAs string
	Confirmed, MountFailed       *Age
}

// attachment reads a node's ID alone too.
func (c *Case) attachment() form[Attachment] {
	usual := Attachment{VolumeID: csiyaml.Volume, NodeID: csiyaml.Node, Confirmed: &Age{Ago: usualAge}}
	if r, ok := c.Request.(interface{ GetVolumeId() string }); ok {
		usual.VolumeID = r.GetVolumeId()
	}
	whole := object(usual, func(a *Attachment) []key {
		return []key{
			declare("volumeId", &a.VolumeID, text), declare("nodeId", &a.NodeID, text),
			declare("attachedAs", &a.AttachedAs, text), declare("confirmed", &a.Confirmed, age), declare("mountFailed", &a.MountFailed, age),
		}
	}).onOneLine()
	return form[Attachment]{func(n *yamldoc.Node) (a Attachment, ok bool) {
		if !n.IsScalar() {
			return whole.read(n)
		}
		a = usual
		a.NodeID, ok = n.Text()
		return a, ok
	}, whole.write}
}
