package wasm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/internal/contain"
)

const (
	maxLog = 64 << 10 // bytes in one call
	// minCheckGap keeps the checks of a nearly spent timeout from using up a starved broker's CPU.
	minCheckGap = 10 * time.Millisecond
)

var (
	errTimeout  = errors.New("timed out")
	errLogLimit = errors.New("the module logged over the limit of 64 KiB in one call; make it log less")
)

// call is one entry into a guest, and the state behind the guest's imports.
type call struct {
	ctx  context.Context //nolint:containedctx // WASI's sleep hook is given none
	stop context.CancelCauseFunc
	log  *contain.Log

	input, output []byte
	answered      bool
	logged        int
	slept         atomic.Int64
	violation     error // the limit or ABI rule that the guest broke
}

type callKey struct{}

func newCall(ctx context.Context, input []byte, log *contain.Log) *call {
	c := &call{input: input, log: log}
	c.ctx, c.stop = context.WithCancelCause(context.WithValue(ctx, callKey{}, c))
	return c
}

// withTimeout runs enter, and cancels it once the guest has run or slept for limit.
// Time spent waiting for a CPU does not count: that is no fault of the module.
func (c *call) withTimeout(limit time.Duration, enter func(context.Context) error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ran := threadClock()
	watch := time.AfterFunc(limit, func() {
		for {
			left := limit - ran() - time.Duration(c.slept.Load())
			if left <= 0 {
				c.stop(errTimeout)
				return
			}
			if wait.Sleep(c.ctx, max(left, minCheckGap)) != nil {
				return
			}
		}
	})
	defer watch.Stop()
	return enter(c.ctx)
}

func (c *call) sleep(d time.Duration) {
	c.slept.Add(int64(min(max(d, 0), time.Hour)))
	if err := wait.Sleep(c.ctx, d); err != nil {
		panic(err) // unwinds the guest; wazero recovers
	}
}

// abort unwinds the guest. A panic is how wazero lets a host function do that.
func (c *call) abort(violation error) {
	c.violation = violation
	panic(violation)
}

func (c *call) countLogBytes(size int) {
	if c.logged += size; c.logged > maxLog {
		c.abort(errLogLimit)
	}
}

func (c *call) readInput(buffer []byte) { copy(buffer, c.input) }

func (c *call) writeOutput(buffer []byte) {
	if len(buffer) > contain.MaxAnswer {
		c.abort(contain.ErrOversized)
	}
	c.output, c.answered = bytes.Clone(buffer), true
}

func (c *call) logLine(buffer []byte) {
	c.countLogBytes(len(buffer) + len("\n"))
	c.log.Forward(string(buffer))
}

// withInterrupts makes each function that is compiled under ctx check, on entry,
// whether its call has been cancelled. WithCloseOnContextDone checks only at
// the head of a loop. A recursion that branches and has no loop would otherwise
// run for ever, and block the whole broker at its next garbage collection.
func withInterrupts(ctx context.Context) context.Context {
	stop := experimental.FunctionListenerFunc(func(ctx context.Context, _ api.Module, _ api.FunctionDefinition, _ []uint64, _ experimental.StackIterator) {
		if err := ctx.Err(); err != nil {
			panic(err) // wazero recovers
		}
	})
	return experimental.WithFunctionListenerFactory(ctx, experimental.FunctionListenerFactoryFunc(
		func(api.FunctionDefinition) experimental.FunctionListener { return stop }))
}

func instantiateImports(ctx context.Context, r wazero.Runtime) error {
	host := r.NewHostModuleBuilder("csiward")
	offer := func(name string, use func(*call, []byte)) {
		function := func(ctx context.Context, guest api.Module, stack []uint64) {
			c, _ := ctx.Value(callKey{}).(*call)
			buffer, ok := guest.Memory().Read(api.DecodeU32(stack[0]), api.DecodeU32(stack[1]))
			if !ok {
				c.abort(fmt.Errorf("the module gave %s a buffer outside its memory; pass a pointer and a length in bytes", name))
			}
			use(c, buffer)
		}
		host.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(function), []api.ValueType{api.ValueTypeI32, api.ValueTypeI32}, nil).Export(name)
	}
	offer("read_input", (*call).readInput)
	offer("write_output", (*call).writeOutput)
	offer("log", (*call).logLine)
	_, err := host.Instantiate(ctx)
	return err
}
