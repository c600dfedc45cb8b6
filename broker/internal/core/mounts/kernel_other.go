//go:build !linux

package mounts

import "errors"

// Other systems have no mount table to read, so nothing is looked at or probed there.

func linkFree(string) bool                { return false }
func mountID(string) (int, bool)          { return 0, false }
func statfs(string) (Usage, error)        { return Usage{}, errors.ErrUnsupported }
func readContent(string) (Content, error) { return Filled, errors.ErrUnsupported }
func threadID() int                       { return 0 }
func threadExists(int, int) bool          { return false }
func releaseMemory(uintptr)               {}
