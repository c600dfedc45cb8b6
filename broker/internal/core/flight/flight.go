// Package flight tracks the operations that may outlive their callers, so that a repeat can wait for their result.
package flight

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/csiward/csiward/broker/internal/core/interrupt"
	"github.com/csiward/csiward/broker/internal/csi/wire"
)

// ErrNoCaller is why a flight is cancelled that nobody waits for.
var ErrNoCaller = errors.New("cancelled, since its caller has gone")

// Flight is one such operation.
type Flight struct {
	subject   interrupt.Subject
	arguments string
	cancel    context.CancelCauseFunc
	// joined counts the calls that wait for the result.
	joined int
	// closed ends their wait: with the result if ended is set, and else without one.
	closed chan struct{}
	ended  bool
	result wire.Result
	// A flight is cancelled once both are set: its caller has gone, and a repeat wants its place.
	abandoned, superseded bool
}

// Flights holds a driver's flights by volume. The zero value is ready for use.
type Flights struct {
	mu      sync.Mutex
	running map[string][]*Flight
}

// Start lets calls with the same method and arguments join the operation.
func (fs *Flights) Start(s interrupt.Subject, arguments string, cancel context.CancelCauseFunc) *Flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.running == nil {
		fs.running = map[string][]*Flight{}
	}
	f := &Flight{subject: s, arguments: arguments, cancel: cancel, closed: make(chan struct{})}
	fs.running[s.Volume] = append(fs.running[s.Volume], f)
	return f
}

// End gives the result to the calls that joined the flight, and reports whether there are any.
func (fs *Flights) End(f *Flight, result wire.Result) (joined bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	select {
	case <-f.closed:
		return false
	default:
		f.ended, f.result = true, result
		fs.close(f)
		return f.joined > 0
	}
}

// Withdraw makes the flight an ordinary call again. The calls that joined it go on by themselves.
func (fs *Flights) Withdraw(f *Flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.close(f)
}

// Abandon notes that the flight's own caller has gone.
func (fs *Flights) Abandon(f *Flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.abandoned = true
	fs.cancelIfSuperseded(f)
}

// Supersede cancels the flights of this method and location as soon as their own
// callers have gone. The calls that joined them go on by themselves.
func (fs *Flights) Supersede(s interrupt.Subject) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range slices.Clone(fs.running[s.Volume]) {
		f.superseded = f.superseded || f.subject == s
		fs.cancelIfSuperseded(f)
	}
}

func (fs *Flights) cancelIfSuperseded(f *Flight) {
	if f.abandoned && f.superseded {
		f.cancel(ErrNoCaller)
		fs.close(f)
	}
}

func (fs *Flights) close(f *Flight) {
	fs.remove(f)
	select {
	case <-f.closed:
	default:
		close(f.closed)
	}
}

// Cancel ends the work of a flight that nobody waits for. No further call joins it.
func (fs *Flights) Cancel(f *Flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.cancel(ErrNoCaller)
	fs.remove(f)
}

// Oppose cancels the flight for the opposite call. It reports false for one that was cancelled, withdrawn or ended before.
func (fs *Flights) Oppose(f *Flight) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	running := slices.Contains(fs.running[f.subject.Volume], f)
	if running {
		f.cancel(interrupt.ErrOpposed)
		fs.remove(f)
	}
	return running
}

// Joined reports whether a call waits for the flight's result.
func (fs *Flights) Joined(f *Flight) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return f.joined > 0
}

// Join returns a wait for the flight of the same method and arguments, or nil if
// there is none. The wait gives no result if ctx ends, or the flight is withdrawn.
func (fs *Flights) Join(s interrupt.Subject, arguments func() string) (wait func(ctx context.Context) (result wire.Result, ok bool)) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	at := slices.IndexFunc(fs.running[s.Volume], func(f *Flight) bool { return f.subject.Method == s.Method && f.arguments == arguments() })
	if at < 0 {
		return nil
	}
	f := fs.running[s.Volume][at]
	f.joined++
	return func(ctx context.Context) (wire.Result, bool) {
		select {
		case <-f.closed:
		case <-ctx.Done():
		}
		fs.mu.Lock()
		defer fs.mu.Unlock()
		f.joined--
		return f.result, f.ended
	}
}

func (fs *Flights) remove(f *Flight) {
	volume := f.subject.Volume
	if fs.running[volume] = slices.DeleteFunc(fs.running[volume], func(other *Flight) bool { return other == f }); len(fs.running[volume]) == 0 {
		delete(fs.running, volume)
	}
}
