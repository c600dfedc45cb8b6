package front

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
)

// handshakeLimit is how long a drain waits for a caller that has connected
// and said nothing.
const handshakeLimit = time.Second

// generation is one gRPC server and the connections given to it. gRPC can close
// connections gracefully only by stopping their server, so the front outlives
// its servers. A generation is its server's net.Listener.
type generation struct {
	server *grpc.Server
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once

	mu       sync.Mutex
	greeting map[*conn]struct{} // connections that are still in their handshake
}

func serve(server *grpc.Server, addr net.Addr) *generation {
	g := &generation{
		server: server, addr: addr,
		conns: make(chan net.Conn), closed: make(chan struct{}), greeting: map[*conn]struct{}{},
	}
	go func() { _ = server.Serve(g) }() // fails only if stopped before it starts
	return g
}

// take gives the server a connection. It must not be called after drain.
func (g *generation) take(accepted net.Conn) {
	c := &conn{Conn: accepted, owner: g}
	g.mu.Lock()
	g.greeting[c] = struct{}{}
	g.mu.Unlock()
	g.conns <- c
}

// drain lets running calls finish until cut ends, and closes the connections.
func (g *generation) drain(cut context.Context) {
	// A stopping server drops a connection that it has only just been given,
	// which fails that call, and waits minutes for a silent one.
	limit := time.Now().Add(handshakeLimit)
	for len(g.inHandshake()) > 0 && cut.Err() == nil && time.Now().Before(limit) {
		time.Sleep(time.Millisecond)
	}
	for _, c := range g.inHandshake() {
		_ = c.Close()
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		g.server.GracefulStop()
	}()
	select {
	case <-stopped:
	case <-cut.Done():
		g.server.Stop()
	}
}

func (g *generation) inHandshake() []*conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.greeting))
}

func (g *generation) greeted(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.greeting, c)
}

func (g *generation) Accept() (net.Conn, error) {
	select {
	case c := <-g.conns:
		return c, nil
	case <-g.closed:
		return nil, net.ErrClosed
	}
}

func (g *generation) Close() error {
	g.once.Do(func() { close(g.closed) })
	return nil
}

func (g *generation) Addr() net.Addr { return g.addr }

// conn tells its generation when the handshake is over, which gRPC shows by
// lifting the connection's deadline.
type conn struct {
	net.Conn
	owner *generation
}

func (c *conn) SetDeadline(t time.Time) error {
	if t.IsZero() {
		c.owner.greeted(c)
	}
	return c.Conn.SetDeadline(t)
}

func (c *conn) Close() error {
	c.owner.greeted(c)
	return c.Conn.Close()
}
