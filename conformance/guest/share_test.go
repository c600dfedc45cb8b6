//go:build guest

package guest

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/internal/wait"
)

// patience is what a pod of a share has to start or end in.
const patience = 5 * time.Minute

// lasts lets a state of the server go on for a while.
func (n *node) lasts(d time.Duration) { must(n.t, wait.Sleep(n.ctx, d)) }

// onServer runs a script once for both sides, and returns when it had done so.
func (n *node) onServer(script string) time.Time {
	n.t.Helper()
	n.together(func() { sh(n.t, script) })
	return time.Now()
}

// slowLink shapes what the node sends to its servers, with the settings of netem.
func (n *node) slowLink(settings string) (end func()) {
	n.t.Helper()
	n.onServer(`modprobe -a sch_htb sch_netem cls_u32; tc qdisc replace dev lo root handle 1: htb 2>/dev/null || tc qdisc show dev lo | grep htb`)
	class := strings.TrimPrefix(n.name, "node")
	sh(n.t, `tc class add dev lo parent 1: classid 1:$1 htb rate 10gbit quantum 65536; tc qdisc add dev lo parent 1:$1 netem $3
		tc filter add dev lo parent 1: protocol ip prio $1 u32 match ip dst $2 flowid 1:$1`, class, n.address, settings)
	end = sync.OnceFunc(func() { sh(n.t, `tc filter del dev lo parent 1: prio $1`, class) })
	n.t.Cleanup(end)
	return end
}

// outage has one pod start and another end while the server is away. It goes again just after the probe that saw it back, which is the worst moment.
func (n *node) outage(v caller.Volume, goes, returns string) {
	stays, leaves, comes := n.pod("stays", v), n.pod("leaves", v), n.pod("comes", v)
	must(n.t, stays.start(patience))
	must(n.t, leaves.start(patience))
	since := n.onServer(goes)
	n.expectReport(v, "unresponsive", since)
	n.together(func() {})
	done := make(chan error, 2)
	go func() { done <- comes.start(patience) }()
	go func() { done <- leaves.end(patience) }()
	n.lasts(30 * time.Second)
	since = n.onServer(returns)
	must(n.t, errors.Join(<-done, <-done))
	must(n.t, n.timed("the old pod writes again", 5*time.Second, func() error { return stays.write(patience) }))
	must(n.t, comes.end(patience))
	n.awaitReport(v, "well", since, 90*time.Second)

	n.expectReport(v, "unresponsive", n.onServer(goes))
	n.onServer(returns)
	must(n.t, stays.end(patience))
}

// busyWriter fills a slow link for a minute and a half, while another pod starts and ends. Then the server goes away under it.
func (n *node) busyWriter(v caller.Volume, goes, returns string) {
	// The link's queue holds all that TCP sends, and the acknowledgements of the server's replies wait in it. With
	// the usual 4 MiB no reply might come for 16 s, and then the server is unresponsive indeed.
	n.onServer(`echo 4096 16384 2097152 >/proc/sys/net/ipv4/tcp_wmem`)
	writer, other := n.pod("writer", v), n.pod("other", v)
	must(n.t, writer.start(patience))
	restore := n.slowLink("rate 2mbit")
	written := make(chan error, 1)
	write := func(name string, slack time.Duration) {
		written <- n.timed(name, slack, func() error {
			return writer.sh(patience, `exec dd if=/dev/zero of="$V/$POD" bs=1M count=24 conv=fsync,notrunc status=none`)
		})
	}
	go write("the busy writer", 2*time.Second)
	n.lasts(20 * time.Second)
	if err := writer.sh(6*time.Second, `exec stat --cached=never -c %a "$V/"`); !errors.Is(err, context.DeadlineExceeded) {
		n.t.Errorf("a stat does not queue behind the writer, so this shows nothing: %v", err)
	}
	must(n.t, other.start(patience))
	must(n.t, other.end(patience))
	must(n.t, <-written)
	n.expectNoReport(v)
	if n.broker != nil && strings.Contains(n.broker.Output(), "does not answer") {
		n.t.Error("a publish took the mount for hung")
	}

	n.together(func() {})
	go write("the writer whose server goes", lateTime)
	n.lasts(30 * time.Second)
	n.expectNoReport(v)
	n.expectReport(v, "unresponsive", n.onServer(goes))
	restore()
	n.onServer(returns)
	must(n.t, <-written)
	must(n.t, writer.end(patience))
}

// expectCause fails the test unless the report has the words.
func (n *node) expectCause(line, words string) {
	n.t.Helper()
	if n.broker != nil && !strings.Contains(line, words) {
		n.t.Errorf("the report does not say %q: %s", words, line)
	}
}
