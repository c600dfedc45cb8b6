package operation

import (
	"context"
	"path/filepath"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/turn"
	"github.com/csiward/csiward/plugins/policy"
)

// The groups of claims that may be held together.
const (
	sharing turn.Group = iota + 1
	// staging and unplaced exclude each other: a node call that names no
	// staging path may be using any of its volume's stages.
	staging
	unplaced
)

func claim(kind, volume, place string, group turn.Group) turn.Claim {
	return turn.Claim{Thing: turn.Thing{Kind: kind, Volume: volume, Place: place}, Group: group}
}

// claims says what the call conflicts with (G2).
func (o *operation) claims() []turn.Claim {
	m, r := o.Method, o.request
	switch {
	case m.Node && !m.Changes():
		return nil // a hung stats call must not hold up an unpublish
	case m.Subject == method.Stage:
		return stageClaims(r)
	case m.Node && r.StagingPath == "":
		return []turn.Claim{claim("target", "", filepath.Clean(r.TargetPath), turn.Alone), claim("stages", r.VolumeId, "", unplaced)}
	case m.Node:
		return []turn.Claim{
			claim("target", "", filepath.Clean(r.TargetPath), turn.Alone),
			claim("stage", r.VolumeId, filepath.Clean(r.StagingPath), sharing),
		}
	case m.Name == policy.DeleteVolume:
		return []turn.Claim{claim("volume", r.VolumeId, "", turn.Alone)}
	}
	var claims []turn.Claim
	for _, volume := range o.Volumes() {
		claims = append(claims, claim("volume", volume, "", sharing))
	}
	if m.Subject == method.Attach {
		claims = append(claims, attachClaims(r.VolumeId, r.NodeId)...)
	}
	return claims
}

func stageClaims(r *policy.Request) []turn.Claim {
	return []turn.Claim{claim("stage", r.VolumeId, filepath.Clean(r.StagingPath), turn.Alone), claim("stages", r.VolumeId, "", staging)}
}

func attachClaims(volume string, nodes ...string) []turn.Claim {
	claims := []turn.Claim{claim("attachments", volume, "", sharing)}
	for _, node := range nodes {
		if node == "" { // every node
			return []turn.Claim{claim("attachments", volume, "", turn.Alone)}
		}
		claims = append(claims, claim("attachment", volume, node, turn.Alone))
	}
	return claims
}

func (o *operation) takeTurn(ctx context.Context) (err error) {
	o.letGo()
	claims := o.claims()
	if len(claims) == 0 {
		return nil
	}
	if !o.ordered {
		o.turn = o.core.turns.Announce(claims)
		o.core.flights.cancelOpposites(o)
		return nil
	}
	o.traced.Enter(trace.AwaitingTurn)
	opposed, arrived := o.core.flights.arrive(o)
	defer arrived()
	o.turn, err = o.core.turns.Take(ctx, claims, opposed)
	if err == nil && o.Method.Teardown() {
		// The call that it waited for may have made the record that it matches on.
		o.request = withRecord(o.Request, o.core.Book.Get(o.key))
		o.links = o.Chain.Select(o.Method, o.request)
	}
	return err
}

// widenForNodes takes the turns of the other node IDs that the plan sends to.
func (o *operation) widenForNodes(ctx context.Context) error {
	nodes := o.sendEach.GetNodeIds()
	if len(nodes) == 0 && o.edits.GetNodeId() != "" {
		nodes = []string{o.edits.GetNodeId()}
	}
	if len(nodes) == 0 {
		return nil
	}
	o.traced.Enter(trace.AwaitingTurn)
	return o.turn.Widen(ctx, attachClaims(o.request.VolumeId, nodes...))
}

// admit waits for all that comes before an attempt: the turns of other node
// IDs, then the queues. In that order no slot is held while a turn is awaited.
func (o *operation) admit(ctx context.Context) (leave func(), err error) {
	if err := o.widenForNodes(ctx); err != nil {
		return nil, err
	}
	if len(o.queues) == 0 {
		return func() {}, nil
	}
	o.traced.Enter(trace.Queued)
	return o.core.queues.Enter(ctx, o.queues, o.priority)
}

// letGo kills the probes that would keep a teardown's mount busy.
func (o *operation) letGo() {
	if o.SeesMounts && o.Method.Teardown() && o.Method.Node {
		o.core.Mounts.LetGo(o.key.Place)
	}
}
