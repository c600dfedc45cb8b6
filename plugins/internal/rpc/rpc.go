// Package rpc holds what the broker and a go-plugin program must agree on: the
// handshake, and the names in abi/service.proto.
package rpc

import "github.com/hashicorp/go-plugin"

// The names of the service and its methods.
const (
	Service   = "csiward.policy.v1.Policy"
	Configure = "Configure"
	Decide    = "Decide"
)

// Handshake has the ABI's version as its protocol version.
func Handshake() plugin.HandshakeConfig {
	return plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "CSIWARD_PLUGIN", MagicCookieValue: "policy"}
}
