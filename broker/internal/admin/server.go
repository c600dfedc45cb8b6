// Package admin carries status, explain and bypass between the command line
// and a running broker, as HTTP over a 0600 socket in stateDir.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/bypass"
	"github.com/csiward/csiward/broker/internal/report"
	"github.com/csiward/csiward/broker/internal/socket"
	"github.com/csiward/csiward/broker/internal/state"
)

const (
	socketName = "admin.sock"
	// maxSocketPath is what fits in a socket address.
	maxSocketPath = 107
	maxRequest    = 64 << 10
)

// Broker is what the socket gives access to.
type Broker interface {
	Status() report.Status
	Explain(query string) report.Explanation
	Bypass(ctx context.Context, c bypass.Change) (report.Bypass, error)
}

// Server answers on the admin socket.
type Server struct {
	http    *http.Server
	serving sync.WaitGroup
	release func()
}

// socketPath returns a path to the admin socket that fits in a socket address,
// and is valid until release. A long stateDir is reached through a descriptor.
func socketPath(dir state.Dir) (path string, release func(), err error) {
	if path := dir.Path(socketName); len(path) <= maxSocketPath {
		return path, func() {}, nil
	}
	f, err := os.Open(dir.Path())
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), socketName), func() { _ = f.Close() }, nil
}

// Listen opens the admin socket. The caller holds the lock of dir.
func Listen(dir state.Dir, b Broker, log *slog.Logger) (*Server, error) {
	path, release, err := socketPath(dir)
	if err != nil {
		return nil, err
	}
	listener, err := socket.Listen(path, 0o600, log)
	if err != nil {
		release()
		return nil, err
	}
	mux := http.NewServeMux()
	handle(mux, statusPath, func(context.Context, struct{}) (report.Status, error) { return b.Status(), nil })
	handle(mux, explainPath, func(_ context.Context, query string) (report.Explanation, error) { return b.Explain(query), nil })
	handle(mux, bypassPath, b.Bypass)
	handle(mux, healthPath, func(context.Context, struct{}) (string, error) { return "alive", nil })
	s := &Server{release: release, http: &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}}
	s.serving.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin socket has failed", "error", err)
		}
	})
	return s, nil
}

// Close removes the socket.
func (s *Server) Close() {
	_ = s.http.Close() // a socket that stays is replaced by the next broker
	s.serving.Wait()
	s.release()
}

const (
	statusPath  = "/v1/status"
	explainPath = "/v1/explain"
	bypassPath  = "/v1/bypass"
	healthPath  = "/v1/health"
)

func handle[In, Out any](mux *http.ServeMux, path string, answer func(context.Context, In) (Out, error)) {
	mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var in In
		var out Out
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&in)
		if err == nil {
			out, err = answer(r.Context(), in)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(out) // fails only if the command has gone
	})
}
