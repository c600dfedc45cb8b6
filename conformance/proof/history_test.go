//go:build long

package proof

import (
	"context"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
)

// exchange is a call as its caller saw it.
type exchange struct {
	calllog.Call
	// Mounted reports whether a volume was at the path when an OK arrived.
	Mounted bool
}

// history is what the callers sent and heard, in order of sending.
type history struct {
	mu        sync.Mutex
	exchanges []exchange
	succeeded int // of the calls that change state
}

func (h *history) record(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, send grpc.UnaryInvoker, options ...grpc.CallOption) error {
	e := exchange{Call: calllog.Of(path.Base(method), request)}
	h.mu.Lock()
	e.Start = time.Now()
	at := len(h.exchanges)
	h.exchanges = append(h.exchanges, e)
	h.mu.Unlock()

	err := send(ctx, method, request, reply, conn, options...)

	e.End, e.Code, e.Message = time.Now(), cue.Code(status.Code(err)), status.Convert(err).Message()
	e.Mounted = err == nil && e.Path != "" && hasVolume(e.Path)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.exchanges[at] = e
	if err == nil && changes(e.Method) {
		h.succeeded++
	}
	return err
}

// hasVolume reports whether the path is on another filesystem than its parent. No check of a
// volume opens a file in it: a process that the test is starting would inherit that, and keep the mount busy.
func hasVolume(path string) bool {
	var self, parent unix.Stat_t
	return unix.Stat(path, &self) == nil && unix.Stat(filepath.Dir(path), &parent) == nil && self.Dev != parent.Dev
}

// since returns the exchanges from the given one on.
func (h *history) since(first int) []exchange {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.exchanges[first:])
}

func (h *history) counts() (sent, succeeded int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.exchanges), h.succeeded
}

func (h *history) failures() []exchange {
	return slices.DeleteFunc(h.since(0), func(e exchange) bool { return codes.Code(e.Code) == codes.OK })
}
