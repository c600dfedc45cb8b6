package cases

import (
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/plugins/policy"
)

// Death says which calls were running when the driver died.
type Death string

// The case's call ran alone, beside another volume's, or not at all.
const (
	Alone     Death = "alone"
	Shared    Death = "shared"
	Elsewhere Death = "elsewhere"
)

// readAllDeaths returns nil only if they are not stated.
func readAllDeaths(n *yamldoc.Node) []*policy.Death {
	if n == nil {
		return nil
	}
	all := []*policy.Death{}
	for _, item := range n.Items() {
		keys := item.Fields("at", "method", "alone", "recovered")
		if keys["at"] == nil {
			item.Problem("has no time; add one, such as at: 2026-01-31T08:00:00Z")
		}
		death := &policy.Death{AtMs: csiyaml.Time(keys["at"]).UnixMilli(), Alone: boolOr(keys["alone"], false), Recovered: boolOr(keys["recovered"], false)}
		if m := readMethod(keys["method"]); m != nil {
			death.Method = m.Name
		}
		all = append(all, death)
	}
	return all
}
