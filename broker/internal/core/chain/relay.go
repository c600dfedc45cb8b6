package chain

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/csi/method"
)

// NeedsRequest reports whether a call of the method must be decoded even if it succeeds: a policy
// is asked before it or about its reply, or has a match that reads more than the volume's ID.
func (c *Chain) NeedsRequest(m *method.Method) bool {
	return slices.ContainsFunc(c.links[m], func(l *Link) bool {
		return len(l.hooks[Before])+len(l.hooks[AfterSuccess]) > 0 ||
			slices.ContainsFunc(keysOf(l.Match), func(key matchKey) bool { return key.name != "volumeIds" })
	})
}
