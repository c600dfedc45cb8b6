package harness

import (
	"context"
	"os"
	"os/exec"
)

// Offline returns a csiward command that needs no broker, such as policy test. Its cache is the rig's own.
func (r *Rig) Offline(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, r.programs.Csiward, args...)
	cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+r.Path("cache"))
	return cmd
}
