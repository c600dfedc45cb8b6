package mounts

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/csiward/csiward/plugins/policy"
)

// ProbeArg is the only argument with which the broker runs its own binary as a
// probe. The program must then call [ServeProbe].
const ProbeArg = "__probe-mount"

const (
	// probeTimeout starts when the child is about to touch the mount, so that a
	// busy machine is not taken for a hung mount.
	probeTimeout = 5 * time.Second
	startTimeout = 30 * time.Second
	// killTimeout bounds the wait for a killed probe to let go of its mount.
	killTimeout = time.Second
	maxProbes   = 64
)

// What the child writes: started, then one of the other two.
const (
	saidStarted = 's'
	saidHealthy = 'h'
	saidStale   = 'x'
)

// ServeProbe touches the path given on standard input, reports on standard
// output, and returns the exit code.
func ServeProbe() int {
	path, err := io.ReadAll(os.Stdin)
	if err != nil {
		return 1
	}
	if _, err := os.Stdout.Write([]byte{saidStarted}); err != nil {
		return 1
	}
	// stat can be answered from a cache; statfs goes to the server or daemon.
	verdict := byte(saidHealthy)
	if stale(unix.Statfs(string(path), &unix.Statfs_t{})) || stale(unix.Stat(string(path), &unix.Stat_t{})) {
		verdict = saidStale
	}
	if _, err := os.Stdout.Write([]byte{verdict}); err != nil {
		return 1
	}
	return 0
}

// stale excepts EACCES, which a healthy mount gives to a user that it squashes.
func stale(err error) bool {
	return mountutils.IsCorruptedMnt(err) && !errors.Is(err, unix.EACCES) || errors.Is(err, unix.ECONNABORTED)
}

// Probe says whether the mount at the place still answers. Touching a mount can
// hang and keeps it busy, so a child process does it, and at most one a mount.
func (t *Table) Probe(ctx context.Context, p Place) policy.Health {
	if p.Top == nil {
		return policy.Health_NOT_PROBED
	}
	running := t.probes.start(p.Top)
	if running == nil {
		return policy.Health_NOT_PROBED
	}
	select {
	case <-running.decided:
		return running.health
	case <-ctx.Done():
		return policy.Health_NOT_PROBED
	}
}

// LetGo kills the probes at and below path, which would make an unmount fail.
func (t *Table) LetGo(path string) {
	if t.probes.idle() {
		return
	}
	if place := t.Look(path); place.Evidence {
		t.probes.kill(place.resolved)
	}
}

type probes struct {
	mu      sync.Mutex
	running map[int]*probe // by mount ID, until the child has exited
}

type probe struct {
	point           string
	kill            context.CancelFunc
	health          policy.Health
	decided, exited chan struct{}
}

func (ps *probes) idle() bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return len(ps.running) == 0
}

func (ps *probes) start(m *Mount) *probe {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.running[m.ID]; p != nil || len(ps.running) >= maxProbes {
		return p
	}
	ctx, kill := context.WithCancel(context.Background())
	p := &probe{point: m.Point, kill: kill, decided: make(chan struct{}), exited: make(chan struct{})}
	ps.running[m.ID] = p
	go ps.run(ctx, m.ID, p)
	return p
}

func (ps *probes) run(ctx context.Context, id int, p *probe) {
	defer p.kill()
	child := exec.CommandContext(ctx, "/proc/self/exe", ProbeArg)
	child.Dir, child.Env, child.Stdin = "/", []string{}, strings.NewReader(p.point)
	said, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err == nil {
		p.health = listen(ctx, said)
	}
	p.kill()
	// A hung child may not die until its mount answers. It keeps its entry
	// until then, so that later probes get its verdict and add no second child.
	// Any other verdict is given only once the mount is free again.
	hung := p.health == policy.Health_HUNG
	if hung {
		close(p.decided)
	}
	if err == nil {
		_ = child.Wait() // the verdict came by the pipe
	}
	ps.mu.Lock()
	delete(ps.running, id)
	ps.mu.Unlock()
	close(p.exited)
	if !hung {
		close(p.decided)
	}
}

func listen(ctx context.Context, said io.Reader) policy.Health {
	next := func(limit time.Duration) (byte, bool) {
		got := make(chan byte, 1)
		go func() {
			var b [1]byte
			_, _ = io.ReadFull(said, b[:]) // on an error the byte stays 0
			got <- b[0]
		}()
		timeout := time.NewTimer(limit)
		defer timeout.Stop()
		select {
		case b := <-got:
			return b, b != 0 || ctx.Err() == nil
		case <-timeout.C:
		case <-ctx.Done():
		}
		return 0, false
	}
	if b, _ := next(startTimeout); b != saidStarted && ctx.Err() == nil {
		return policy.Health_NOT_PROBED
	}
	switch b, inTime := next(probeTimeout); {
	case !inTime:
		return policy.Health_HUNG
	case b == saidHealthy:
		return policy.Health_HEALTHY
	case b == saidStale:
		return policy.Health_STALE
	default:
		return policy.Health_NOT_PROBED
	}
}

func (ps *probes) kill(dir string) {
	var killed []*probe
	ps.mu.Lock()
	for _, p := range ps.running {
		if contains(dir, p.point) {
			p.kill()
			killed = append(killed, p)
		}
	}
	ps.mu.Unlock()
	timeout := time.After(killTimeout)
	for _, p := range killed {
		select {
		case <-p.exited:
		case <-timeout:
			return
		}
	}
}
