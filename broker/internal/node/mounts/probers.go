package mounts

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/internal/sandbox"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// maxProbers bounds the living probers, which take about 2 MB each.
	maxProbers = 3
	// maxQuestions bounds a prober's threads. Further probes are not made.
	maxQuestions = 512
	// maxIdle is how long a prober waits for more work.
	maxIdle = 30 * time.Second
	// killTimeout bounds the wait for a killed prober to let go of its mounts.
	killTimeout = 400 * time.Millisecond
)

// probes shares the questions out among probers.
//
// Touching a mount can hang, which keeps it busy until the process is killed. So
// child processes do it, each for many mounts, with a thread for each. Once nobody
// waits for one of a prober's questions, new ones go to another prober. It is
// killed when nobody waits for any, or at once if a teardown needs one of its mounts.
type probes struct {
	log   *slog.Logger
	rests rests

	mu     sync.Mutex
	closed bool
	serial uint64
	living []*child // the newest last
	// questions has those that are open, and those that may be stuck in a killed prober.
	questions map[topic]*question
}

// child is the process of one prober. The mutex of probes guards its fields.
type child struct {
	open     map[uint64]*question
	requests chan prober.Request
	idle     *time.Timer
	// process and pid are set before any question is touched.
	process *os.Process
	pid     int
	killed  bool
	exited  chan struct{}
}

func (ps *probes) idle() bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return len(ps.questions) == 0
}

// join returns the question to the mount's filesystem, and asks it if there is
// none. The caller must leave it. It returns nil if none can be asked. The context
// is checked under the lock, so that no question follows its end and a stop.
func (ps *probes) join(ctx context.Context, m *Mount, about topic) *question {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.closed || ctx.Err() != nil {
		return nil
	}
	q := ps.questions[about]
	if q == nil || q.killed && !q.stuck() {
		p := ps.pick()
		if len(p.open) >= maxQuestions {
			return nil
		}
		ps.serial++
		p.requests <- prober.Request{Serial: ps.serial, MountID: m.reusedID, Point: []byte(m.Point), Kind: about.kind, Ext4: m.Ext4()} // it has room for all open ones
		q = &question{serial: ps.serial, topic: about, mount: m, prober: p, touched: make(chan struct{}), ended: make(chan struct{})}
		ps.questions[about], p.open[q.serial] = q, q
	}
	q.waiters++
	return q
}

func (ps *probes) leave(q *question) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	q.waiters--
	ps.review(q.prober)
}

// pick returns the prober for a new question.
func (ps *probes) pick() *child {
	if n := len(ps.living); n >= maxProbers || n > 0 && ps.living[n-1].abandoned() == 0 {
		return ps.living[n-1]
	}
	p := &child{open: map[uint64]*question{}, requests: make(chan prober.Request, maxQuestions), exited: make(chan struct{})}
	p.idle = time.AfterFunc(maxIdle, func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		if len(p.open) == 0 {
			ps.kill(p)
		}
	})
	ps.living = append(ps.living, p)
	go ps.run(p)
	return p
}

// abandoned counts the open questions that nobody waits for.
func (p *child) abandoned() (n int) {
	for _, q := range p.open {
		if q.waiters == 0 {
			n++
		}
	}
	return n
}

// review kills a prober that only keeps mounts busy, or that a newer one has replaced.
func (ps *probes) review(p *child) {
	switch {
	case p.killed:
	case len(p.open) == 0 && p == ps.living[len(ps.living)-1]:
		p.idle.Reset(maxIdle)
	case p.abandoned() == len(p.open):
		ps.kill(p)
	}
}

// kill ends a prober and its questions. Those who wait for one ask again, unless it is void.
func (ps *probes) kill(p *child) {
	if p.killed {
		return
	}
	p.killed = true
	p.idle.Stop()
	close(p.requests)
	ps.living = slices.DeleteFunc(ps.living, func(other *child) bool { return other == p })
	if p.process != nil {
		_ = p.process.Kill()                   // it may have exited
		go p.process.WithHandle(releaseMemory) //nolint:errcheck // an older kernel frees it later
	}
	for _, q := range p.open {
		q.killed = true
		close(q.ended)
	}
}

// stop ends the questions at and below dir, and waits until they have left their mounts.
func (ps *probes) stop(dir string) (again bool) {
	ps.mu.Lock()
	var stopped []*question
	for _, q := range ps.questions {
		if sandbox.Contains(dir, q.mount.Point) {
			stopped = append(stopped, q)
			if !q.killed {
				q.void = true
			}
		}
	}
	for _, q := range stopped {
		ps.kill(q.prober)
	}
	ps.mu.Unlock()
	deadline := time.Now().Add(killTimeout)
	for _, q := range stopped {
		if q.thread == 0 {
			// Its thread may have started without word of that having arrived.
			wait.ClosesWithin(q.prober.exited, time.Until(deadline))
		} else if !q.letsGo(context.Background(), deadline) && time.Since(q.since) < slowestAnswer {
			again = true
		}
	}
	return again
}

func (ps *probes) close() {
	ps.mu.Lock()
	ps.closed = true
	ps.mu.Unlock()
	ps.stop("/")
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for len(ps.living) > 0 {
		ps.kill(ps.living[0])
	}
}

// run is the life of a prober's process.
func (ps *probes) run(p *child) {
	cmd := exec.Command("/proc/self/exe", prober.Arg) //nolint:noctx // kill ends it
	cmd.Dir, cmd.Env = "/", []string{"GOMAXPROCS=1", "GOGC=25"}
	responses, err := start(cmd, p.requests)
	if err == nil {
		err = ps.listen(p, cmd.Process, responses)
	}
	ps.mu.Lock()
	failed := !p.killed
	if failed {
		// Asking again could fail for ever.
		for _, q := range p.open {
			q.void = true
		}
		ps.kill(p)
	}
	ps.mu.Unlock()
	if failed {
		ps.log.Warn("the process that probes mounts failed, so some were not probed", "error", err)
	}
	if cmd.Process != nil {
		_ = cmd.Wait() // it was killed
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	close(p.exited)
	maps.DeleteFunc(ps.questions, func(_ topic, q *question) bool { return q.prober == p })
}

func start(cmd *exec.Cmd, requests <-chan prober.Request) (responses io.Reader, err error) {
	if responses, err = cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer stdin.Close() //nolint:errcheck // the prober has been killed
		encoder := json.NewEncoder(stdin)
		for r := range requests {
			_ = encoder.Encode(r) // listen notices a prober that has gone
		}
	}()
	return responses, nil
}

func (ps *probes) listen(p *child, process *os.Process, responses io.Reader) error {
	ps.mu.Lock()
	p.process, p.pid = process, process.Pid
	if p.killed {
		_ = process.Kill() // it may have exited
	}
	ps.mu.Unlock()
	for decoder := json.NewDecoder(responses); ; {
		var r prober.Response
		if err := decoder.Decode(&r); err != nil {
			return err
		}
		ps.note(p, r)
	}
}

func (ps *probes) note(p *child, r prober.Response) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	q := p.open[r.Serial]
	if q == nil || p.killed {
		return
	}
	if r.Thread != 0 {
		q.thread, q.since = r.Thread, time.Now()
		close(q.touched)
		return
	}
	if q.void = r.Gone; !r.Gone {
		q.answer = verdict(q.mount, q.topic.kind, r)
	}
	if !q.mount.Local() && q.answer.Health != policy.Health_HUNG {
		ps.rests.answered(q.topic, q.answer, r.Took, q.mount.share() && q.topic.kind == prober.Stat, time.Now())
	}
	close(q.ended)
	delete(p.open, q.serial)
	delete(ps.questions, q.topic)
	ps.review(p)
}

// releaseMemory frees a killed process's memory, which it would otherwise keep
// until its last thread has left the kernel. Linux before 5.15 cannot.
func releaseMemory(pidfd uintptr) { _, _, _ = unix.Syscall(unix.SYS_PROCESS_MRELEASE, pidfd, 0, 0) }
