package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/statedir"
	"github.com/csiward/csiward/internal/wait"
)

const (
	requestTimeout = 15 * time.Second
	// dialLimit is how long the disk gets to find the socket.
	dialLimit = 500 * time.Millisecond
)

// Status asks the broker of dir for its status.
func Status(ctx context.Context, dir statedir.Dir) (report.Status, error) {
	return ask[report.Status](ctx, dir, statusPath, struct{}{})
}

// Explain asks the broker of dir about a volume, a snapshot, a pod, an allocation or a path.
func Explain(ctx context.Context, dir statedir.Dir, query string) (report.Explanation, error) {
	if query == "" {
		return report.Explanation{}, errors.New("the name is empty; give a volume ID, a pod UID or a path")
	}
	return ask[report.Explanation](ctx, dir, explainPath, query)
}

// refusalError is the broker's own answer that it will not do as asked.
type refusalError string

func (e refusalError) Error() string { return string(e) }

func ask[Out, In any](ctx context.Context, dir statedir.Dir, path string, in In) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://csiward"+path, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, dir) }}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return out, unanswered(dir, err)
	}
	defer response.Body.Close() //nolint:errcheck // read only
	if body, err = io.ReadAll(response.Body); err != nil {
		return out, unanswered(dir, err)
	}
	if response.StatusCode != http.StatusOK {
		return out, refusalError(strings.TrimSpace(string(body)))
	}
	return out, json.Unmarshal(body, &out)
}

// dial tries the socket that needs no disk first: a process whose look at a disk hangs may be unable to exit.
func dial(ctx context.Context, dir statedir.Dir) (net.Conn, error) {
	if conn, err := dialAbstract(ctx, dir); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return conn, err
	}
	var conn net.Conn
	err := wait.Within(dialLimit, func() error {
		path, release, err := socketPath(dir)
		if err != nil {
			return err
		}
		defer release()
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func unanswered(dir statedir.Dir, err error) error {
	switch noSocket := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED); {
	case noSocket && isLocked(dir):
		return fmt.Errorf("the broker on %s has no admin socket: it is still loading its modules, or cannot write there; its log says which", dir.Path())
	case noSocket:
		return fmt.Errorf("no broker is running on %s; start one, or name its state directory with --state-dir or CSIWARD_STATE_DIR", dir.Path())
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to use %s; run as the broker's user", dir.Path(socketName))
	default:
		return fmt.Errorf("the broker on %s did not answer: %w", dir.Path(), err)
	}
}
