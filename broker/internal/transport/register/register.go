// Package register keeps a driver registered with kubelet, in place of
// node-driver-registrar.
package register

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	kubelet "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/csiward/csiward/broker/internal/transport/socket"
	"github.com/csiward/csiward/internal/wait"
)

// The states. State follows Failed with a colon and the cause.
const (
	Waiting    = "waiting for kubelet"
	Registered = "registered"
	Failed     = "not registered"
)

// Config describes one registration.
type Config struct {
	// Dir is kubelet's registration directory, as the broker sees it.
	Dir string
	// Path is the front socket, as kubelet sees it.
	Path       string
	DriverName string
	Log        *slog.Logger
	// After, if set, is a registration that is being closed. Its socket goes before this one's comes.
	After *Registration
}

type timing struct {
	firstPause, longestPause time.Duration
	// takeoverPause is the time between looks at a socket that another process holds.
	takeoverPause time.Duration
	// statusTimeout is how long kubelet may take from GetInfo to its status. Its
	// NodeGetInfo in between has two minutes.
	statusTimeout time.Duration
}

// Registration is a socket in kubelet's registration directory.
type Registration struct {
	config Config
	timing timing
	socket string
	stop   context.CancelFunc
	// done ends with the socket, and answering with the last connection that was made to one.
	done, answering sync.WaitGroup

	mu    sync.Mutex
	state string
	// accepted is the socket file that kubelet registered.
	accepted socket.Identity
}

// Start registers in the background and never gives up. The front must be open.
func Start(config Config) *Registration {
	return start(config, timing{
		firstPause: 500 * time.Millisecond, longestPause: 30 * time.Second,
		takeoverPause: 200 * time.Millisecond, statusTimeout: 3 * time.Minute,
	})
}

func start(config Config, t timing) *Registration {
	config.Log = cmp.Or(config.Log, slog.Default())
	// The registrar's own name, so that the two can never register side by
	// side. kubelet ignores names that start with a dot.
	name := url.PathEscape(strings.TrimLeft(config.DriverName, ".")) + "-reg.sock"
	ctx, stop := context.WithCancel(context.Background())
	r := &Registration{config: config, timing: t, socket: filepath.Join(config.Dir, name), stop: stop, state: Waiting}
	r.config.After = nil
	r.done.Go(func() {
		if config.After != nil {
			config.After.done.Wait()
		}
		r.run(ctx)
	})
	return r
}

// State says how the registration stands.
func (r *Registration) State() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state == Registered {
		// kubelet deregisters a driver whose socket goes, and does not say so.
		if file, err := socket.Stat(r.socket); err != nil || file.Identity != r.accepted {
			return Waiting
		}
	}
	return r.state
}

// Withdraw removes the socket, on which kubelet deregisters the driver. It can wait for a disk that hangs.
func (r *Registration) Withdraw() {
	r.stop()
	r.done.Wait()
}

// Close is Withdraw, and then waits for the socket's connections. One that says nothing takes seconds.
func (r *Registration) Close() {
	r.Withdraw()
	r.answering.Wait()
}

func (r *Registration) run(ctx context.Context) {
	for backoff := wait.Backoff(0); ; {
		wasRegistered, err := r.offer(ctx)
		if ctx.Err() != nil {
			return
		}
		if wasRegistered {
			backoff = 0
		}
		pause := backoff.Next(r.timing.firstPause, r.timing.longestPause)
		r.set(Failed + ": " + err.Error())
		r.config.Log.Error("not registered with kubelet; trying again", "socket", r.socket, "error", err, "in", pause)
		if wait.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// offer makes the socket and serves kubelet until registration fails or ctx
// ends. Then it removes the socket: only a new one makes every kubelet try again.
func (r *Registration) offer(ctx context.Context) (wasRegistered bool, err error) {
	listener, err := r.listen(ctx)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithCancel(ctx)
	s := &service{config: r.config, ended: ctx.Done(), infoCalls: make(chan struct{}), statuses: make(chan *kubelet.RegistrationStatus)}
	server := grpc.NewServer(grpc.ConnectionTimeout(replyLimit))
	kubelet.RegisterRegistrationServer(server, s)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	defer func() {
		cancel()
		_ = listener.Close()
		r.answering.Go(func() {
			defer time.AfterFunc(replyLimit, server.Stop).Stop()
			server.GracefulStop()
		})
	}()

	var overdue <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return wasRegistered, ctx.Err()
		case err := <-served:
			return wasRegistered, fmt.Errorf("cannot serve kubelet: %w", err)
		case <-overdue:
			return wasRegistered, errors.New("kubelet began to register the driver and never finished")
		case <-s.infoCalls:
			// Once registered, a GetInfo with no status after it is no failure: removing
			// the socket would deregister a working driver.
			if r.State() != Registered {
				overdue = time.After(r.timing.statusTimeout)
			}
		case status := <-s.statuses:
			if !status.GetPluginRegistered() {
				return wasRegistered, fmt.Errorf("kubelet said %q", status.GetError())
			}
			wasRegistered, overdue = true, nil
			r.set(Registered)
			r.config.Log.Info("registered with kubelet", "socket", r.socket, "endpoint", r.config.Path)
		}
	}
}

// listen waits while a registrar, or the broker that this one replaces, holds the socket.
// It does not back off, since the driver is deregistered from the moment that process stops.
func (r *Registration) listen(ctx context.Context) (net.Listener, error) {
	for waited := false; ; waited = true {
		listener, err := socket.Listen(r.socket, 0o600, r.config.Log)
		if !errors.Is(err, socket.ErrInUse) {
			if waited {
				r.set(Waiting)
			}
			return listener, err
		}
		if !waited {
			r.set(Failed + ": " + err.Error())
			r.config.Log.Warn("another process holds the registration with kubelet; taking over when it stops", "socket", r.socket)
		}
		if err := wait.Sleep(ctx, r.timing.takeoverPause); err != nil {
			return nil, err
		}
	}
}

func (r *Registration) set(state string) {
	file, _ := socket.Stat(r.socket) // if it is missing, State sees that too
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state, r.accepted = state, file.Identity
}

// replyLimit is how long a socket that is being removed may go on answering.
const replyLimit = 5 * time.Second

// service answers kubelet on one socket, and reports its calls until ended.
type service struct {
	kubelet.UnimplementedRegistrationServer
	config    Config
	ended     <-chan struct{}
	infoCalls chan struct{}
	statuses  chan *kubelet.RegistrationStatus
}

func (s *service) GetInfo(context.Context, *kubelet.InfoRequest) (*kubelet.PluginInfo, error) {
	select {
	case s.infoCalls <- struct{}{}:
	case <-s.ended:
	}
	return &kubelet.PluginInfo{
		Type: kubelet.CSIPlugin, Name: s.config.DriverName, Endpoint: s.config.Path,
		// kubelet asks only for major version 1, whatever the driver's spec.
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (s *service) NotifyRegistrationStatus(_ context.Context, status *kubelet.RegistrationStatus) (*kubelet.RegistrationStatusResponse, error) {
	select {
	case s.statuses <- status:
	case <-s.ended:
	}
	return &kubelet.RegistrationStatusResponse{}, nil
}
