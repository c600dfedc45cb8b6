//go:build !linux

package program

import "syscall"

// ownGroup lets one signal reach a program's own children. There is no
// parent-death signal here; the SDK exits when its stdin closes.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
