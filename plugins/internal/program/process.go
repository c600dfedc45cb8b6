package program

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/internal/rpc"
	"github.com/csiward/csiward/plugins/policy"
)

// errNotReceived marks a call that the process never began, so it is safe to send to the next process.
var errNotReceived = errors.New("before it read the event")

// process is one run of the program, and the connection to it.
type process struct {
	child   *child
	client  *plugin.Client
	conn    *grpc.ClientConn
	began   time.Time
	decided atomic.Bool

	mu      sync.Mutex
	retired chan struct{}
	calls   sync.WaitGroup
}

func (p *process) admit() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if wait.Closed(p.retired) || wait.Closed(p.child.exited) {
		return false
	}
	p.calls.Add(1)
	return true
}

// retire makes the process admit no more calls.
func (p *process) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !wait.Closed(p.retired) {
		close(p.retired)
	}
}

// stop kills first, because go-plugin's polite shutdown has no deadline.
func (p *process) stop() {
	p.child.kill()
	p.client.Kill()
}

func (p *process) decide(ctx context.Context, event []byte, timeout time.Duration) (*policy.Decision, error) {
	// Not a deadline, which the program would be told of and could race.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(timeout, func() { cancel(p.timeoutError(timeout)) }).Stop()
	decision := &policy.Decision{}
	if err := p.invoke(ctx, rpc.Decide, event, "decision", decision); err != nil {
		return nil, err
	}
	p.decided.Store(true)
	return decision, nil
}

func (p *process) timeoutError(timeout time.Duration) error {
	if p.child.stderr.Dropped() || p.child.stdout.Dropped() {
		return fmt.Errorf("%w; it also logged over the limit of 100 lines a second", contain.Timeout(timeout))
	}
	return contain.Timeout(timeout)
}

// invoke retires the process on any failure.
func (p *process) invoke(ctx context.Context, method string, input []byte, what string, answer contain.Message) error {
	var header metadata.MD
	raw := &exchange{input: input}
	err := p.conn.Invoke(ctx, "/"+rpc.Service+"/"+method, raw, raw, grpc.ForceCodec(raw), grpc.MaxCallRecvMsgSize(contain.MaxAnswer), grpc.Header(&header))
	if err != nil {
		p.retire()
		return p.explain(ctx, status.Convert(err), header != nil)
	}
	if err := contain.Decode(raw.output, what, answer); err != nil {
		p.retire()
		return err
	}
	return nil
}

func (p *process) explain(ctx context.Context, s *status.Status, read bool) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case s.Code() == codes.ResourceExhausted:
		return contain.ErrOversized
	case s.Code() == codes.Unimplemented:
		return fmt.Errorf("the program does not serve %s; %s", rpc.Service, howToMake)
	case s.Code() != codes.Unavailable:
		return contain.Reported(contain.Line(s.Message()))
	case !p.child.awaitExit(ctx):
		return &contain.QuotedError{Label: "the connection to the program broke ", Quote: "(" + contain.Line(s.Message()) + ")"}
	case !read && p.child.cmd.ProcessState.ExitCode() == -1: // a signal has ended it
		return fmt.Errorf("%w, %w", p.exitError(), errNotReceived)
	default:
		return p.exitError()
	}
}

// exitError may be called only after the child has exited.
func (p *process) exitError() error {
	return p.child.stderr.Annotate(fmt.Errorf("the program died (%s)", p.child.cmd.ProcessState))
}

// exchange is the bytes of one call, and the codec that passes them as they are.
type exchange struct{ input, output []byte }

func (*exchange) Name() string { return "proto" }

func (e *exchange) Marshal(any) ([]byte, error) { return e.input, nil }

func (e *exchange) Unmarshal(data []byte, _ any) error {
	e.output = bytes.Clone(data)
	return nil
}
