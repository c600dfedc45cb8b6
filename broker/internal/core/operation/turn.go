package operation

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/csiward/csiward/broker/internal/core/interrupt"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/turn"
	"github.com/csiward/csiward/plugins/policy"
)

func (o *operation) takeTurn(ctx context.Context) error {
	o.stopProbes()
	claims := claimsOf(o.Call)
	if len(claims) == 0 {
		return nil
	}
	if o.ordered {
		if err := o.awaitTurn(ctx, claims); !errors.Is(err, interrupt.ErrFreed) {
			if err == nil && o.Method.Teardown() {
				o.awaitProbes(ctx)
			}
			return err
		}
		o.ordered = false
	}
	o.turn = o.core.turns.Announce(claims)
	_, arrived := o.core.work.Arrive(o.subject)
	arrived()
	return nil
}

// awaitTurn ends with interrupt.ErrFreed once no policy enforces for the volume.
func (o *operation) awaitTurn(ctx context.Context, claims []turn.Claim) (err error) {
	o.traced.Enter(trace.AwaitingTurn)
	opposed, arrived := o.core.work.Arrive(o.subject)
	defer arrived()
	volume := o.Request.VolumeId
	waiting, done := o.core.work.While(ctx, func() bool { return o.core.chain.Load().Enforcing(volume) })
	defer done()
	if o.turn, err = o.core.turns.Take(waiting, claims, opposed); err != nil && interrupt.Freed(waiting) {
		return interrupt.ErrFreed
	}
	if err == nil && o.Method.Teardown() {
		// The call that it waited for may have made the record that it matches on.
		o.Request = o.known.WithRecord(o.Redacted())
	}
	return err
}

// The groups of claims that may be held together.
const (
	sharing turn.Group = iota + 1
	// staging and anyStage exclude each other: a node call that names no
	// staging path may be using any of its volume's stages.
	staging
	anyStage
)

func claim(kind, volume, location string, group turn.Group) turn.Claim {
	return turn.Claim{Resource: turn.Resource{Kind: kind, Volume: volume, Location: location}, Group: group}
}

// claimsOf says what the call conflicts with (G2).
func claimsOf(c *call.Call) []turn.Claim {
	m, r := c.Method, c.Request
	switch {
	case m.Node && !m.Changes():
		return nil // a hung stats call must not hold up an unpublish
	case m.Subject == method.Stage:
		return stageClaims(r)
	case m.Node && r.StagingPath == "":
		return []turn.Claim{claim("target", "", filepath.Clean(r.TargetPath), turn.Alone), claim("stages", r.VolumeId, "", anyStage)}
	case m.Node:
		return []turn.Claim{
			claim("target", "", filepath.Clean(r.TargetPath), turn.Alone),
			claim("stage", r.VolumeId, filepath.Clean(r.StagingPath), sharing),
		}
	case m.Name == policy.DeleteVolume:
		return []turn.Claim{claim("volume", r.VolumeId, "", turn.Alone)}
	}
	var claims []turn.Claim
	for _, volume := range c.Volumes() {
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

// occupyPath frees the call's target or stage of probes. A set-up needs that too, since a driver may mount anew in it.
func (o *operation) occupyPath() (leave func()) {
	path := o.Request.TargetPath
	if o.Method.Subject == method.Stage {
		path = o.Request.StagingPath
	}
	if !o.Method.Node || !o.Method.Changes() || path == "" {
		return func() {}
	}
	wasLookedAt, leave := o.core.work.Occupy(o.Request.VolumeId, path)
	if wasLookedAt {
		o.core.Mounts.StopProbes(path)
	}
	return leave
}

// stopProbes kills the probes that would keep a teardown's mount busy.
func (o *operation) stopProbes() {
	if o.SeesMounts && o.Method.Teardown() && o.Method.Node {
		o.core.Mounts.StopProbes(o.known.Key.Location)
	}
}

// awaitProbes waits while a probe that the kernel will not let die may still get a slow
// answer, since the driver's unmount would fail with EBUSY. A bypass ends the wait.
func (o *operation) awaitProbes(ctx context.Context) {
	for busy := o.SeesMounts && o.Method.Node; busy && ctx.Err() == nil && o.core.chain.Load().Enforcing(o.Request.VolumeId); {
		busy = o.core.Mounts.StopProbes(o.known.Key.Location)
	}
}
