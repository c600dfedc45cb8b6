//go:build !linux

package mounts

import (
	"errors"

	"github.com/csiward/csiward/broker/internal/node/prober"
)

// Other systems have no mount table to read, so nothing is looked at or probed there.

func linkFree(string) bool                { return false }
func readContent(string) (Content, error) { return Filled, errors.ErrUnsupported }
func threadExists(int, int) bool          { return false }
func releaseMemory(uintptr)               {}
func unmountedNode(string) prober.Node    { return prober.Node{} }
func linkedNode(string) prober.Node       { return prober.Node{} }
