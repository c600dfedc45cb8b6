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

	"github.com/csiward/csiward/plugins/internal/contain"
)

const maxLog = 64 << 10 // bytes in one call

var (
	errOverdue = errors.New("overdue")
	errFlood   = errors.New("the module logged over the limit of 64 KiB in one call; make it log less")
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
	broken        error // the rule that the guest broke
}

type callKey struct{}

func newCall(ctx context.Context, input []byte, log *contain.Log) *call {
	c := &call{input: input, log: log}
	c.ctx, c.stop = context.WithCancelCause(context.WithValue(ctx, callKey{}, c))
	return c
}

// within runs enter, and stops it after limit. A guest that by then has had
// under a tenth of that time to itself is starved rather than stuck, and gets
// until it has had the tenth, or four times the limit.
func (c *call) within(limit time.Duration, enter func(context.Context) error) error {
	const share, stretch = 10, 4
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	began, ran := time.Now(), threadClock()
	watch := time.AfterFunc(limit, func() {
		for ran()+time.Duration(c.slept.Load()) < limit/share && time.Since(began)/stretch < limit {
			select {
			case <-time.After(limit / share):
			case <-c.ctx.Done():
				return
			}
		}
		c.stop(errOverdue)
	})
	defer watch.Stop()
	return enter(c.ctx)
}

func (c *call) sleep(d time.Duration) {
	c.slept.Add(int64(min(d, time.Hour)))
	select {
	case <-time.After(d):
	case <-c.ctx.Done():
		panic(c.ctx.Err()) // unwinds the guest; wazero recovers
	}
}

// abort unwinds the guest. A panic is how wazero lets a host function do that.
func (c *call) abort(broken error) {
	c.broken = broken
	panic(broken)
}

func (c *call) spendLog(size int) {
	if c.logged += size; c.logged > maxLog {
		c.abort(errFlood)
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
	c.spendLog(len(buffer) + len("\n"))
	c.log.Forward(string(buffer))
}

// withStops makes the host functions that are compiled under it unwind a guest whose call has ended.
func withStops(ctx context.Context) context.Context {
	stop := experimental.FunctionListenerFunc(func(ctx context.Context, _ api.Module, _ api.FunctionDefinition, _ []uint64, _ experimental.StackIterator) {
		if err := ctx.Err(); err != nil {
			panic(err) // wazero recovers
		}
	})
	return experimental.WithFunctionListenerFactory(ctx, experimental.FunctionListenerFactoryFunc(
		func(api.FunctionDefinition) experimental.FunctionListener { return stop }))
}

func offerImports(ctx context.Context, r wazero.Runtime) error {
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
