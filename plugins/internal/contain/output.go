package contain

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"golang.org/x/time/rate"

	"github.com/csiward/csiward/internal/printable"
)

const (
	maxLine        = 1 << 10
	linesPerSecond = 100
	maxExcerpt     = 8 // lines
)

// Log forwards one module's lines to the broker's log, at a bounded rate.
type Log struct {
	// Explain, if set before the first line, may add to each.
	Explain func(line string) string

	log             *slog.Logger
	lines, warnings *rate.Limiter
	dropped         atomic.Uint64
}

// newLog returns a Log that writes to log; nil discards.
func newLog(log *slog.Logger) *Log {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	const warningsPerSecond = 0.1
	return &Log{log: log, lines: rate.NewLimiter(linesPerSecond, linesPerSecond), warnings: rate.NewLimiter(warningsPerSecond, 1)}
}

// Warn logs a message of the host's, which is never dropped.
func (l *Log) Warn(message string, err error) { l.log.Warn(message, "error", err) }

// Forward logs one line of the module's, and reports false if it was dropped.
func (l *Log) Forward(line string) bool {
	if l.lines.Allow() {
		if line = Line(line); l.Explain != nil {
			line = l.Explain(line)
		}
		l.log.Info("module log", "line", line)
		return true
	}
	if dropped := l.dropped.Add(1); l.warnings.Allow() {
		l.log.Warn("the module logs over the limit of 100 lines a second, and the rest is dropped; make it log less", "droppedSoFar", dropped)
	}
	return false
}

// Line makes a module's text into one printable line of bounded length. It
// cuts the middle, since a panic's source line comes last.
func Line(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, printable.Clip(strings.ToValidUTF8(text, "?"), maxLine)))
}

// Output is a module's stdout or stderr. It forwards lines to the Log, and
// keeps those that best explain a failure.
type Output struct {
	log *Log

	mu       sync.Mutex
	partial  []byte
	last     []string
	crashing bool // last has a crash report, so its first lines are kept rather than its last
	dropped  bool
}

// NewOutput returns an Output that forwards to log.
func NewOutput(log *Log) *Output { return &Output{log: log} }

// Write never fails.
func (o *Output) Write(p []byte) (int, error) {
	const maxPartial = 64 << 10
	o.mu.Lock()
	defer o.mu.Unlock()
	for piece := range bytes.Lines(p) {
		if o.partial = append(o.partial, piece...); piece[len(piece)-1] == '\n' || len(o.partial) > maxPartial {
			o.endLine()
		}
	}
	return len(p), nil
}

func (o *Output) endLine() {
	line := Line(string(o.partial))
	o.partial = o.partial[:0]
	if line == "" {
		return
	}
	if !o.log.Forward(line) {
		o.dropped = true
	}
	switch {
	case strings.HasPrefix(line, "runtime: goroutine stack exceeds"), strings.HasPrefix(line, "panic: "),
		strings.HasPrefix(line, "fatal error: ") && line != "fatal error: stack overflow": // that follows the line with the limit
		o.last, o.crashing = nil, true
	}
	if len(o.last) == maxExcerpt && !o.crashing {
		o.last = o.last[1:]
	}
	if len(o.last) < maxExcerpt {
		o.last = append(o.last, line)
	}
}

// Reset ends an unfinished line, and keeps what was written so far out of
// later errors.
func (o *Output) Reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.endLine()
	o.last, o.crashing, o.dropped = nil, false, false
}

// Dropped reports whether the Log has refused a line since Reset.
func (o *Output) Dropped() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.dropped
}

// Excerpt returns the lines that best explain a failure, joined into one.
func (o *Output) Excerpt() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.endLine()
	return Line(strings.Join(o.last, " | "))
}

// Annotate adds the excerpt, if there is one, to err.
func (o *Output) Annotate(err error) error {
	if excerpt := o.Excerpt(); excerpt != "" {
		return fmt.Errorf("%w; %w", err, &QuotedError{Label: "its stderr: ", Quote: excerpt})
	}
	return err
}
