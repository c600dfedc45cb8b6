package telemetry

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	maxQueuedBytes = 1 << 20
	// A line is normally written before its call goes on, so that a crash loses none.
	// After a write that took over lineWait, nobody waits for slowFor.
	lineWait = 50 * time.Millisecond
	slowFor  = 10 * time.Second
	// flushWait is how long shutdown waits for the last lines.
	flushWait = time.Second
)

// LogQueue stands between the broker and a log that may block, as a pipe that
// nobody reads does. Lines that find it full are dropped and counted.
type LogQueue struct {
	to      slog.Handler
	dropped prometheus.Counter

	mu    sync.Mutex
	lines []*queuedLine
	bytes int
	// lost counts the lines dropped since the log was last told.
	lost      uint64
	writing   bool
	slowUntil time.Time
}

type queuedLine struct {
	to      slog.Handler
	record  slog.Record
	size    int
	written chan struct{}
}

// QueueLog returns a queue in front of log.
func (m *Metrics) QueueLog(log *slog.Logger) *LogQueue {
	return &LogQueue{to: log.Handler(), dropped: m.droppedLines}
}

// Logger returns the log that writes through the queue.
func (q *LogQueue) Logger() *slog.Logger { return slog.New(queuedHandler{q.to, q}) }

// Flush waits a moment for the queued lines to be written.
func (q *LogQueue) Flush() {
	for limit := time.Now().Add(flushWait); q.busy() && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
	}
}

func (q *LogQueue) busy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.writing
}

// add reports whether the line is worth waiting for.
func (q *LogQueue) add(line *queuedLine) (wait bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.writing && q.bytes+line.size > maxQueuedBytes {
		q.lost++
		q.dropped.Inc()
		return false
	}
	q.noteLoss()
	q.lines, q.bytes = append(q.lines, line), q.bytes+line.size
	if !q.writing {
		q.writing = true
		go q.write()
	}
	return time.Now().After(q.slowUntil)
}

// noteLoss queues a line that marks the gap, if there is one. It needs q.mu.
func (q *LogQueue) noteLoss() {
	if q.lost > 0 {
		record := slog.NewRecord(time.Now(), slog.LevelWarn, "the log was not read, and lines were dropped", 0)
		record.AddAttrs(slog.Uint64("lines", q.lost))
		q.lines, q.lost = append(q.lines, &queuedLine{to: q.to, record: record, written: make(chan struct{})}), 0
	}
}

func (q *LogQueue) write() {
	for line := q.next(); line != nil; line = q.next() {
		if line.to.Handle(context.Background(), line.record) != nil {
			q.dropped.Inc()
		}
		close(line.written)
	}
}

func (q *LogQueue) next() *queuedLine {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) == 0 {
		q.noteLoss()
	}
	if q.writing = len(q.lines) > 0; !q.writing {
		return nil
	}
	line := q.lines[0]
	q.lines[0], q.lines, q.bytes = nil, q.lines[1:], q.bytes-line.size
	return line
}

type queuedHandler struct {
	slog.Handler
	queue *LogQueue
}

func (h queuedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queuedHandler{h.Handler.WithAttrs(attrs), h.queue}
}

func (h queuedHandler) WithGroup(name string) slog.Handler {
	return queuedHandler{h.Handler.WithGroup(name), h.queue}
}

func (h queuedHandler) Handle(_ context.Context, r slog.Record) error {
	line := &queuedLine{to: h.Handler, record: r.Clone(), size: sizeOf(r), written: make(chan struct{})}
	if q := h.queue; q.add(line) {
		select {
		case <-line.written:
		case <-time.After(lineWait):
			q.mu.Lock()
			defer q.mu.Unlock()
			q.slowUntil = time.Now().Add(slowFor)
		}
	}
	return nil
}

// sizeOf estimates the memory that a queued record holds.
func sizeOf(r slog.Record) int {
	const overhead = 512
	size := overhead + len(r.Message)
	r.Attrs(func(a slog.Attr) bool {
		size += len(a.Value.String())
		return true
	})
	return size
}
