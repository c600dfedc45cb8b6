package program

import (
	"bytes"
	"io"
	"strings"
	"sync/atomic"
)

// handshake is a program's stdout. It picks out the one line that go-plugin
// waits for, so that a stray print before it is only a log line.
type handshake struct {
	reader  *io.PipeReader
	writer  *io.PipeWriter
	rest    io.Writer
	partial []byte
	offered atomic.Pointer[string] // the ABI version in the line
}

func newHandshake(rest io.Writer) *handshake {
	h := &handshake{rest: rest}
	h.reader, h.writer = io.Pipe()
	return h
}

func (h *handshake) Write(p []byte) (int, error) {
	const maxLine, minFields = 8 << 10, 4
	for piece := range bytes.Lines(p) {
		if h.offered.Load() != nil {
			_, _ = h.rest.Write(piece)
			continue
		}
		if h.partial = append(h.partial, piece...); piece[len(piece)-1] != '\n' && len(h.partial) < maxLine {
			continue
		}
		to := h.rest
		if fields := strings.Split(string(h.partial), "|"); len(fields) >= minFields && fields[0] == "1" {
			h.offered.Store(&fields[1])
			to = h.writer
		}
		_, _ = to.Write(h.partial) // both readers read to the end
		h.partial = h.partial[:0]
	}
	return len(p), nil
}

// version is empty until the line has come.
func (h *handshake) version() string {
	if version := h.offered.Load(); version != nil {
		return *version
	}
	return ""
}

func (h *handshake) close() { _ = h.writer.Close() }
