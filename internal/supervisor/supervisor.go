// Package supervisor keeps `csiward serve` going in a container that cannot end. Importing it is all that it takes.
//
// A probe of a frozen FUSE daemon or SMB server can be beyond any signal. The kernel then lets nobody reap
// PID 1, so the container is never started again, and the driver's callers would have no socket. So as PID 1
// the program runs serve as a child, and starts that again for as long as such a probe is left.
//
// It runs from init, and imports little, so that PID 1 never pays for the rest of the program.
package supervisor

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// killTimeout is how long what a serve leaves behind gets to die. It also spaces the starts of one that keeps failing.
const killTimeout = time.Second

func init() {
	if os.Getpid() != 1 || !slices.Contains(os.Args[1:], "serve") {
		return
	}
	s := supervisor{signals: make(chan os.Signal, 8), ended: make(chan os.Signal, 1)}
	signal.Notify(s.signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGABRT)
	signal.Notify(s.ended, syscall.SIGCHLD, syscall.SIGPIPE) // a log that nobody reads must not end it
	if s.start() {
		os.Exit(s.run())
	}
	signal.Reset() // this process serves by itself
}

type supervisor struct {
	signals, ended chan os.Signal
	// serve is 0 while none runs. It leads a process group, which has its probes.
	serve int
	// left are the groups of earlier serves that still have a process.
	left []int
	// stopping is set once the container has been told to stop, and recalled once that has reached the latest serve.
	stopping, recalled bool
	// code is the exit code of the latest serve that ended by itself or by a signal from outside.
	code     int
	keepCode bool
}

func (s *supervisor) start() bool {
	self, err := os.Executable()
	if err != nil {
		return false
	}
	s.serve, err = syscall.ForkExec(self, os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true}}) //nolint:gosec // this same program
	s.recalled, s.keepCode = false, false
	return err == nil
}

func (s *supervisor) run() (code int) {
	var restart <-chan time.Time
	for {
		select {
		case received := <-s.signals:
			s.forward(received.(syscall.Signal)) //nolint:errcheck,forcetypeassert // there is no other kind
		case <-s.ended:
			s.reap()
		case <-restart:
			restart = nil
			go os.Stderr.WriteString("csiward: a probe of a hung mount keeps this container from ending, so serve starts again\n") //nolint:errcheck // the log may be full or gone
			s.start()
		}
		switch {
		case s.serve == 0 && len(s.left) == 0:
			return s.code
		case s.serve == 0 && restart == nil:
			restart = time.After(killTimeout)
		case len(s.left) == 0 && s.stopping && !s.recalled:
			// The container can end at last.
			s.forward(syscall.SIGTERM)
			s.keepCode = true
		}
	}
}

func (s *supervisor) forward(sig syscall.Signal) {
	if sig == syscall.SIGTERM || sig == syscall.SIGINT {
		s.stopping, s.recalled = true, true
	}
	if s.serve != 0 {
		_ = syscall.Kill(s.serve, sig) // it may have just ended
	}
}

// reap collects orphans too, as PID 1 must.
func (s *supervisor) reap() {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil) // it fails if there are no children
		if pid <= 0 {
			break
		}
		if pid != s.serve {
			continue
		}
		s.serve, s.left = 0, append(s.left, pid)
		switch {
		case s.keepCode:
		case status.Signaled():
			s.code = 128 + int(status.Signal()) // as a container runtime reports it
		default:
			s.code = status.ExitStatus()
		}
	}
	s.left = slices.DeleteFunc(s.left, func(group int) bool { return syscall.Kill(-group, syscall.SIGKILL) != nil })
}
