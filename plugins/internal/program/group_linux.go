package program

import "syscall"

// ownGroup lets one signal reach a program's own children, and has the kernel
// kill the program when the broker dies.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
