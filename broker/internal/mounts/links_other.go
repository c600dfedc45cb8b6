//go:build !linux

package mounts

func linkFree(string) bool { return false }
