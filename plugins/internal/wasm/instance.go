package wasm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/sys"

	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/policy"
)

// instance is one copy of a module. It serves one call at a time.
type instance struct {
	module         api.Module
	decideExport   api.Function
	memory         *memory
	log            *contain.Log
	stdout, stderr *contain.Output
	call           *call // the running one
}

// start makes an instance and configures it.
func (m *Module) start(ctx context.Context) (*instance, *policy.Manifest, error) {
	memory, err := m.memory.reserve(m.code.initialMemory())
	if err != nil {
		return nil, nil, err
	}
	in := &instance{memory: memory, log: m.Log, stdout: contain.NewOutput(m.Log), stderr: contain.NewOutput(m.Log)}
	manifest := &policy.Manifest{}
	err = in.run(ctx, m.Config, m.StartLimit, "manifest", manifest, func(ctx context.Context) error {
		return in.boot(ctx, m.code)
	})
	if errors.Is(err, errTimeout) {
		err = in.stderr.Annotate(fmt.Errorf("the module did not start within the limit of %s; look for an endless loop or a sleep in its init or configure", m.StartLimit))
	}
	if err != nil {
		in.close()
		return nil, nil, err
	}
	memory.baseline = memory.size
	return in, manifest, nil
}

func (in *instance) boot(ctx context.Context, c *code) error {
	// No filesystem, socket, argument or variable is configured, so WASI has none.
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().
		WithStdout(stream{in, in.stdout}).WithStderr(stream{in, in.stderr}).
		WithSysWalltime().WithSysNanotime().WithRandSource(rand.Reader).
		WithNanosleep(func(ns int64) { in.call.sleep(time.Duration(ns)) })
	module, err := c.runtime.InstantiateModule(experimental.WithMemoryAllocator(ctx, in.memory), c.compiled, config)
	if err != nil {
		return err
	}
	in.module, in.decideExport = module, module.ExportedFunction("decide")
	if initialize := module.ExportedFunction("_initialize"); initialize != nil {
		if _, err := initialize.Call(ctx); err != nil {
			return err
		}
	}
	_, err = module.ExportedFunction("configure").Call(ctx, uint64(len(in.call.input)))
	return err
}

func (in *instance) decide(ctx context.Context, event []byte, timeout time.Duration) (*policy.Decision, error) {
	decision := &policy.Decision{}
	err := in.run(ctx, event, timeout, "decision", decision, func(ctx context.Context) error {
		_, err := in.decideExport.Call(ctx, uint64(len(event)))
		return err
	})
	if errors.Is(err, errTimeout) {
		err = in.stderr.Annotate(contain.Timeout(timeout))
	}
	return decision, err
}

// run lets enter call into the guest under every limit, and decodes what the
// guest wrote into answer.
func (in *instance) run(ctx context.Context, input []byte, limit time.Duration, what string, answer contain.Message, enter func(context.Context) error) error {
	c := newCall(ctx, input, in.log)
	defer c.stop(nil)
	in.call, in.memory.refused = c, false
	err := c.withTimeout(limit, enter)
	in.call = nil
	in.stdout.Reset()
	switch {
	// After a timeout wazero may close the instance even though the guest has just returned.
	case err != nil || c.violation != nil || c.ctx.Err() != nil:
		return in.explain(c, err)
	case !c.answered:
		return in.stderr.Annotate(contain.Malformed(what, "write_output was never called"))
	}
	in.stderr.Reset()
	return contain.Decode(c.output, what, answer)
}

// explain names the first cause: a guest that met a limit usually traps next.
func (in *instance) explain(c *call, err error) error {
	var exit *sys.ExitError
	switch {
	case in.memory.refused:
		return fmt.Errorf("the module reached its memory limit of %s; look for runaway recursion or allocation, or raise `memory`", in.memory.limit)
	case c.violation != nil:
		return c.violation
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case strings.HasPrefix(in.stderr.Excerpt(), "panic: "):
		return contain.Reported(in.stderr.Excerpt())
	case errors.As(err, &exit):
		err = fmt.Errorf("the module exited with status %d instead of answering", exit.ExitCode())
	default:
		err = trapError(err)
	}
	return in.stderr.Annotate(err)
}

// trapError rewords an error of wazero's. It goes by the text, since wazero exports no types for traps.
func trapError(err error) error {
	cause, trace, _ := strings.Cut(err.Error(), "\nwasm stack trace:\n")
	cause = contain.Line(strings.TrimPrefix(cause, "wasm error: "))
	if function, _, _ := strings.Cut(trace, "("); function != "" {
		cause += " in " + contain.Line(strings.TrimLeft(function, "\t."))
	}
	switch {
	case strings.Contains(cause, "stack overflow"):
		return errors.New("the module reached the call stack limit of 50 MB; look for runaway recursion")
	case strings.Contains(cause, "out of bounds memory access"):
		return fmt.Errorf("the module trapped (%s); look for runaway recursion, which passes the stack limit that it was linked with (1 MiB in Rust), or a bad pointer", cause)
	default:
		return fmt.Errorf("the module trapped (%s)", cause)
	}
}

func (in *instance) close() {
	if in.module != nil {
		_ = in.module.Close(context.Background()) // it has no file whose closing could fail
	}
	in.memory.release()
}

// stream is a guest's stdout or stderr.
type stream struct {
	instance *instance
	output   *contain.Output
}

func (s stream) Write(p []byte) (int, error) {
	s.instance.call.countLogBytes(len(p))
	return s.output.Write(p)
}
