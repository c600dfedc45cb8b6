package operation

import (
	"sync"

	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/lru"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/plugins/policy"
)

const maxLastErrors = 1024

// lastErrors remembers how the latest attempt at each path failed. The journal
// cannot: a record ends with its undo, and no teardown follows a final code.
type lastErrors struct {
	mu     sync.Mutex
	byPath lru.Map[journal.Key, lastError]
}

type lastError struct {
	outcome *policy.Outcome
	// undos counts the attempts in a row that ended alike and were undone.
	undos int32
}

func (m memory) LastError(key journal.Key) (outcome *policy.Outcome, undos int32) {
	l := &m.core.lastErrors
	l.mu.Lock()
	defer l.mu.Unlock()
	last, _ := l.byPath.Get(key)
	return last.outcome, last.undos
}

func (l *lastErrors) drop(key journal.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byPath.Delete(key)
}

func (l *lastErrors) failed(key journal.Key, outcome *policy.Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last, _ := l.byPath.Get(key)
	if last.outcome.GetCode() != outcome.Code || !printable.Alike(last.outcome.GetMessage(), outcome.Message) {
		last.undos = 0
	}
	l.byPath.Put(key, lastError{outcome, last.undos}, 0)
}

func (l *lastErrors) undone(key journal.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last, known := l.byPath.Get(key); known {
		l.byPath.Put(key, lastError{last.outcome, last.undos + 1}, 0)
	}
}

// rememberError notes how an attempt at a stage or a publish ended.
func (o *operation) rememberError(result wire.Result) {
	switch {
	case !o.Method.SetsUp() || !o.Method.Node || result.Delivery == policy.Delivery_UNSENT:
	case result.OK() || len(o.links) == 0:
		o.core.lastErrors.drop(o.known.Key)
	default:
		o.core.lastErrors.failed(o.known.Key, &policy.Outcome{Code: result.Code(), Message: o.scrub(result.Status.Message()), Delivery: result.Delivery})
	}
}
