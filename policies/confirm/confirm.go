// Package confirm has the caller repeat a detach or an expansion that the driver called done, and was not.
package confirm

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/wayout"
)

const (
	// sizeKey has the size before the expansion, and expandKey the time of its first false OK.
	sizeKey, expandKey = "size", "expand"
	// maxNotes is the core's cap for one volume.
	maxNotes = 16
	maxWait  = 12 * time.Hour
	// repeatGap is well over the longest wait between a caller's repeats.
	repeatGap = 15 * time.Minute
	// slack covers an encryption header, and the journal of a small filesystem.
	slack = 64 << 20
)

type confirm struct {
	// ordered is set if the operator gave a period. Without one the core decides when to let go.
	ordered bool
	period  time.Duration
}

// New returns the confirm policy.
func New() policy.Policy { return &confirm{} }

func (p *confirm) Configure(s *policy.Setup) *policy.Manifest {
	p.period = s.Duration("for", 0, "How long an OK that is not borne out is turned into UNAVAILABLE. Without it, for three calls or 60 seconds.")
	p.ordered = s.Has("for")
	if p.period > maxWait {
		s.Problem("for", "would keep a pod waiting too long; write at most 12h")
	}
	hooks := []*policy.Hook{{
		Methods: []string{policy.ControllerUnpublishVolume}, AfterSuccess: true,
		Facts: []policy.Fact{policy.Fact_REPORTED_ATTACHMENT, policy.Fact_NOTES},
	}}
	if s.SeesMounts {
		hooks = append(hooks, &policy.Hook{
			Methods: []string{policy.NodeExpandVolume}, Before: true, AfterSuccess: true,
			Facts: []policy.Fact{policy.Fact_DISK, policy.Fact_CAPACITY, policy.Fact_NOTES},
		})
	}
	return &policy.Manifest{Name: "confirm", Summary: "Has a detach or an expansion repeated whose OK is not borne out.", Hooks: hooks}
}

func (p *confirm) Decide(e *policy.Event) *policy.Decision {
	disk := e.GetFacts().GetDisk()
	switch {
	case e.GetMethod() == policy.ControllerUnpublishVolume:
		return p.afterDetach(e)
	case size(disk) == 0:
		return nil
	case e.GetPhase() == policy.Phase_BEFORE:
		return policy.Remember(&policy.NoteChange{Key: sizeKey, Number: size(disk), KeepMs: time.Hour.Milliseconds()})
	}
	required, before := e.GetRequest().GetRequiredBytes(), e.VolumeNote(sizeKey)
	if before == nil || size(disk) > before.GetNumber() || !short(disk, required) {
		return policy.Remember(policy.ClearNote(sizeKey), policy.ClearNote(expandKey))
	}
	return p.doubt(e, expandKey, fmt.Sprintf("the volume still has %d MiB of the %d MiB asked for, on a device of %d MiB",
		size(disk)>>20, required>>20, disk.GetSizeBytes()>>20))
}

func (p *confirm) afterDetach(e *policy.Event) *policy.Decision {
	reported, node := e.GetFacts().GetReported(), e.GetRequest().GetNodeId()
	key, nodes := detachKey(node), reported.GetNodeIds()
	if node != "" {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(id string) bool { return id != node })
	}
	switch {
	case reported == nil || reported.GetFailed():
		return nil
	case len(nodes) == 0:
		return policy.Remember(policy.ClearNote(key))
	}
	return p.doubt(e, key, "ControllerGetVolume still shows the volume on "+strings.Join(nodes, ", "))
}

// detachKey contains a hash, since a node ID can be longer than a key.
func detachKey(node string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(node))
	return fmt.Sprintf("detach/%x", hash.Sum64())
}

// doubt fails the OK on suspicion, or by order until the period since the first one under this key has passed.
func (p *confirm) doubt(e *policy.Event, key, fault string) *policy.Decision {
	fault = "the driver answered OK, but " + fault
	if !p.ordered {
		return policy.Fail(policy.Code_UNAVAILABLE, fault).On(policy.Ground_SUSPICION)
	}
	first, left := e.VolumeNote(key), p.period
	if first != nil {
		left -= e.Now().Sub(time.UnixMilli(first.GetSetMs()))
	}
	if left <= 0 || first == nil && len(e.GetFacts().GetNotes().GetVolume()) >= maxNotes {
		return &policy.Decision{Reason: fault + "; it passes now, so check the storage backend", Notes: []*policy.NoteChange{policy.ClearNote(key)}}
	}
	d := policy.Fail(policy.Code_UNAVAILABLE, fmt.Sprintf("%s; the OK will pass in %s; %s", fault, left.Round(time.Second), wayout.Bypass(e)))
	if first == nil {
		d.Notes = []*policy.NoteChange{{Key: key, KeepMs: (p.period + repeatGap).Milliseconds()}}
	}
	return d
}

// size is what a pod can use: the filesystem, or the device of a raw block volume.
func size(d *policy.Disk) int64 {
	if d.GetFilesystemBytes() > 0 {
		return d.GetFilesystemBytes()
	}
	return d.GetSizeBytes()
}

// short allows a filesystem a fifth of the size for its journal and its other records.
func short(d *policy.Disk, required int64) bool {
	return d.GetSizeBytes() > 0 && d.GetSizeBytes()+slack < required || size(d)+slack < required/5*4
}
