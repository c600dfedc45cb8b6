package contain

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/csiward/csiward/plugins/policy"
)

// Host is what each loaded module has, whichever runtime runs it.
type Host struct {
	// Lifetime ends when the module is closed.
	Lifetime context.Context //nolint:containedctx // a module outlives the call that loads it
	// Config is the encoded input of the module's configure.
	Config []byte
	// Timeout bounds one decision, and StartLimit one start.
	Timeout, StartLimit time.Duration
	Log                 *Log
	// First is the first answer to Config.
	First *policy.Manifest

	end     context.CancelCauseFunc
	running sync.WaitGroup
}

// NewHost completes the options with a runtime's own default timeout and shortest limit for a start.
func NewHost(o Options, timeout, minStartLimit time.Duration) (*Host, error) {
	config, err := o.Config.MarshalVT()
	h := &Host{Config: config, Timeout: cmp.Or(o.Timeout, timeout), StartLimit: max(o.Timeout, minStartLimit), Log: newLog(o.Log)}
	h.Lifetime, h.end = context.WithCancelCause(context.Background())
	return h, err
}

// Manifest is the module's first answer to its settings.
func (h *Host) Manifest() *policy.Manifest { return h.First }

// Go runs f, which must return soon after the Lifetime is done.
func (h *Host) Go(f func()) { h.running.Go(f) }

// Close ends the Lifetime and waits for the goroutines that Go has started.
func (h *Host) Close() error {
	h.end(ErrClosed)
	h.running.Wait()
	return nil
}

// Await runs decide and waits for it, or until the caller gives up. In that
// case decide keeps running: interrupting it would destroy a healthy instance,
// and a hung one would never reach its timeout and be reported.
func (h *Host) Await(caller context.Context, decide func() (*policy.Decision, error)) (*policy.Decision, error) {
	var (
		decision *policy.Decision
		err      error
	)
	done := make(chan struct{})
	h.Go(func() {
		defer close(done)
		decision, err = decide()
	})
	select {
	case <-done:
		return decision, err
	case <-caller.Done():
		return nil, caller.Err()
	}
}

// Encode returns an event's bytes. Protobuf strings are UTF-8, and a strict
// guest refuses a whole event over one that is not, so invalid bytes are replaced.
func Encode(e *policy.Event) ([]byte, error) {
	valid := true
	eachRawText(e, func(text *string) { valid = valid && utf8.ValidString(*text) })
	if !valid {
		e = e.CloneVT()
		eachRawText(e, func(text *string) { *text = strings.ToValidUTF8(*text, string(utf8.RuneError)) })
	}
	encoded, err := e.MarshalVT()
	if err != nil {
		return nil, fmt.Errorf("encoding the event: %w", err)
	}
	return encoded, nil
}

// eachRawText visits the texts that no protobuf decoder has checked before:
// those of a gRPC status and of the mount table.
func eachRawText(e *policy.Event, visit func(*string)) {
	if outcome := e.GetOutcome(); outcome != nil {
		visit(&outcome.Message)
		for _, node := range outcome.GetNodes() {
			visit(&node.Message)
		}
	}
	for _, mount := range []*policy.Mount{e.GetFacts().GetTarget(), e.GetFacts().GetStaging()} {
		if mount == nil {
			continue
		}
		visit(&mount.MountPoint)
		visit(&mount.FsType)
		for _, options := range [][]string{mount.GetOptions(), mount.GetSuperOptions()} {
			for i := range options {
				visit(&options[i])
			}
		}
	}
}
