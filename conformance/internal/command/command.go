// Package command is the shared main function of the programs that run a rig. Such a program does its
// work in a mount namespace, and runs itself again for each of the rig's roles, such as the driver.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/must"
	"github.com/csiward/csiward/conformance/internal/namespace"
)

// errReported ends the program after a child of it has said what went wrong.
var errReported = errors.New("already reported")

// Command is a program with options of type O. Play and Work are scripts, which fail through package must.
type Command[O any] struct {
	Name string
	// Role is one of the program's own, which Play plays.
	Role string
	Play func(ctx context.Context, args []string)
	// Parse prints the help when asked, and then returns pflag.ErrHelp.
	Parse func(args []string, stdout io.Writer) (O, error)
	// Outside, if set, reports whether the work must stay in the caller's namespace.
	Outside func(O) bool
	// Work gets a temporary directory, which in a namespace is a shared mount.
	Work func(ctx context.Context, opts O, dir string, stdout io.Writer)
}

// Main runs the process's command line, and exits 1 if that fails.
func (c Command[O]) Main() {
	if err := c.Run(context.Background(), os.Args[1:], os.Stdout, os.Stderr); err != nil {
		if !errors.Is(err, errReported) {
			fmt.Fprintf(os.Stderr, "%s: %v\n", c.Name, err)
		}
		os.Exit(1)
	}
}

// Run runs a command line. To get a namespace it runs this executable again, with the same one.
func (c Command[O]) Run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	switch role, rest := harness.RoleOf(args); role {
	case "":
	case c.Role:
		return must.Run(func() { c.Play(ctx, rest) })
	default:
		return harness.RunRole(ctx, role, rest, stdout, stderr)
	}
	opts, err := c.Parse(args, stdout)
	if errors.Is(err, pflag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch {
	case namespace.Inside():
		return must.Run(func() { c.Work(ctx, opts, must.Get(namespace.Enter()), stdout) })
	case c.Outside != nil && c.Outside(opts):
		dir, err := namespace.TempDir()
		if err != nil {
			return err
		}
		return errors.Join(must.Run(func() { c.Work(ctx, opts, dir, stdout) }), os.RemoveAll(dir))
	}
	err = namespace.Rerun(ctx, args, stdout, stderr)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return errReported
	}
	return err
}
