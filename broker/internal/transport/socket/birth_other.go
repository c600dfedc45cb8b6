//go:build !linux

package socket

func statWithBirth(string) (File, bool) { return File{}, false }
