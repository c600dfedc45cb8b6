package operation

import (
	"path/filepath"

	"github.com/csiward/csiward/broker/internal/core/turn"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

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
