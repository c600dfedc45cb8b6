// Package flight tracks the work that the opposite call cancels: operations that
// may outlive their callers, and probes of mounts.
package flight

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
)

// Why a flight is cancelled.
var (
	ErrOpposed  = errors.New("cancelled by the opposite call")
	ErrNoCaller = errors.New("cancelled, since its caller has gone")
)

// Subject is as much of a call as says which calls it is the opposite of.
type Subject struct {
	Method *method.Method
	// Location is a path or a node ID.
	Volume, Location string
}

// opposes reports whether the arrival of s makes the running call pointless.
// Reading a path's stats would also keep its teardown from unmounting it.
func (s Subject) opposes(running Subject) bool {
	if s.Method.Subject == method.Attach && s.Location == "" {
		return s.Method.Opposite == running.Method // a detach from every node
	}
	reads := s.Method.Teardown() && running.Method.Node && !running.Method.Changes()
	return s.Location == running.Location && (s.Method.Opposite == running.Method || reads)
}

// Flight is one piece of such work.
type Flight struct {
	subject   Subject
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

// Flights holds a driver's flights, and the calls that wait for a turn, by volume.
// The zero value is ready for use.
type Flights struct {
	mu      sync.Mutex
	running map[string][]*Flight
	waiting map[string][]*Subject
}

// Start returns nil if the opposite call is waiting already. A flight without
// arguments is never joined.
func (fs *Flights) Start(s Subject, arguments string, cancel context.CancelCauseFunc) *Flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if slices.ContainsFunc(fs.waiting[s.Volume], func(waiting *Subject) bool { return waiting.opposes(s) }) {
		return nil
	}
	f := &Flight{subject: s, arguments: arguments, cancel: cancel, closed: make(chan struct{})}
	fs.running = add(fs.running, s.Volume, f)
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
func (fs *Flights) Supersede(s Subject) {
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
	remove(fs.running, f.subject.Volume, f)
	select {
	case <-f.closed:
	default:
		close(f.closed)
	}
}

// Cancel ends the flight's work. No further call joins it.
func (fs *Flights) Cancel(f *Flight, cause error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.cancel(cause)
	remove(fs.running, f.subject.Volume, f)
}

// Joined reports whether a call waits for the flight's result.
func (fs *Flights) Joined(f *Flight) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return f.joined > 0
}

// Join returns a wait for the flight of the same method and arguments, or nil if
// there is none. The wait gives no result if ctx ends, or the flight is withdrawn.
func (fs *Flights) Join(s Subject, arguments func() string) (wait func(ctx context.Context) (result wire.Result, ok bool)) {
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

// Arrive cancels the flights that the call opposes, and keeps new ones from
// starting until arrived is called.
func (fs *Flights) Arrive(s Subject) (opposed bool, arrived func()) {
	if s.Method.Subject == "" {
		return false, func() {}
	}
	fs.mu.Lock()
	fs.waiting = add(fs.waiting, s.Volume, &s)
	fs.mu.Unlock()
	return fs.CancelOpposites(s), func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		remove(fs.waiting, s.Volume, &s)
	}
}

// CancelOpposites reports whether the call opposed any flight.
func (fs *Flights) CancelOpposites(s Subject) (opposed bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range slices.Clone(fs.running[s.Volume]) {
		if s.opposes(f.subject) {
			opposed = true
			f.cancel(ErrOpposed)
			remove(fs.running, s.Volume, f)
		}
	}
	return opposed
}

func add[T comparable](lists map[string][]T, key string, item T) map[string][]T {
	if lists == nil {
		lists = map[string][]T{}
	}
	lists[key] = append(lists[key], item)
	return lists
}

func remove[T comparable](lists map[string][]T, key string, item T) {
	if rest := slices.DeleteFunc(lists[key], func(other T) bool { return other == item }); len(rest) > 0 {
		lists[key] = rest
	} else {
		delete(lists, key)
	}
}
