//go:build long

package proof

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// crashRig is a node under faulty load whose broker is killed. Its residents are pods that run throughout.
type crashRig struct {
	*node
	load      *load
	residents []caller.Pod
	leaked    []string
}

// These policies undo, repeat, edit and answer, so each can do harm on a wrong record.
func crashRigBroker() harness.BrokerSpec {
	return verbose("{use: retry, settings: {backoff: 5ms}}", "rollback", "readonly", "{use: republish, settings: {onFailure: succeed}}")
}

func startCrashRig(n *node) *crashRig {
	n.t.Helper()
	n.startDriver(harness.DriverSpec{})
	n.startBroker(crashRigBroker())
	n.connect()
	o := &crashRig{node: n, residents: []caller.Pod{inlinePod("resident-a"), inlinePod("resident-b")}}
	o.load = n.startLoad(traffic{beforeStep: n.randomFaults(1), fickle: true, readonly: true})
	each(o.residents, o.load.start)
	return o
}

// crash kills the broker, lets something happen to its state, and starts the next.
func (o *crashRig) crash(meanwhile func()) {
	o.t.Helper()
	o.broker.Kill()
	// The next broker rewrites the journal, and would wipe out the evidence.
	o.leaked = append(o.leaked, o.markedFiles(o.StateDir())...)
	meanwhile()
	spec := crashRigBroker()
	spec.Metrics = false // among hundreds of restarts, two brokers would pick one port
	o.startBroker(spec)
}

// failRefresh has the driver fail a resident's refresh as it would a first publish, which the broker would undo.
func (o *crashRig) failRefresh(pod caller.Pod) {
	o.t.Helper()
	const words = "the refresh fails"
	failing := cue.Cue{Fault: cue.FailAfterMount, Method: publish, VolumeID: pod.Volume.ID, Message: words + " " + echo(publish)}
	before := strings.Count(o.broker.Output(), words)
	// The load's next draw may replace the cue first.
	o.wait("a refresh to fail", func() bool {
		o.cue(failing)
		if err := o.load.mount(pod); caller.Final(err) {
			o.t.Errorf("the refresh of a live volume got a final code: %v", err)
		}
		return strings.Count(o.broker.Output(), words) > before
	})
	o.cue()
}

func (o *crashRig) finish(total *tally) {
	o.t.Helper()
	o.broker.Kill()
	o.startBroker(crashRigBroker())
	o.load.advance(inFlight)
	o.failRefresh(o.residents[0])
	o.expectNone(append(o.leaked, o.leaks(o.residents[0].Volume.ID)...))
	each(o.residents, o.load.end)
	o.expectNone(o.load.finish(nil))
	total.add(o.load)
}

func TestKillingTheBrokerLosesNothing(t *testing.T) {
	t.Parallel()
	const kills, nodes = 500, 4
	var total tally
	var cutOff atomic.Int64
	sideBySide(t, nodes, func(t *testing.T) {
		o := startCrashRig(newNode(t))
		for i := range kills / nodes {
			refresh := begin(func() error { return o.load.mount(o.residents[i%2]) })
			o.load.advance(1 + i%8)
			o.crash(func() {})
			if err := refresh(); caller.Final(err) {
				t.Errorf("the refresh of a live volume got a final code: %v", err)
			}
		}
		o.finish(&total)
		for _, e := range o.history.failures() {
			if changes(e.Method) && strings.Contains(e.Message, "error reading from server") {
				cutOff.Add(1)
			}
		}
	})
	if cutOff.Load() < kills/2 {
		t.Error("too few kills met a running call to show anything")
	}
	t.Logf("%d kills cut %d calls off: %s", kills, cutOff.Load(), &total)
}

func TestADamagedJournalLosesOnlyKnowledge(t *testing.T) {
	t.Parallel()
	page := os.Getpagesize()
	scramble := func(data []byte) { _, _ = rand.NewChaCha8([32]byte{}).Read(data) } // it cannot fail
	o := startCrashRig(newNode(t))
	journal := filepath.Join(o.StateDir(), "journal.db")
	for name, damage := range map[string]func([]byte) []byte{
		"cut to nothing":          func([]byte) []byte { return nil },
		"cut within a header":     func(data []byte) []byte { return data[:40] },
		"cut within the records":  func(data []byte) []byte { return data[:3*page+100] },
		"all scrambled":           func(data []byte) []byte { scramble(data); return data },
		"one header scrambled":    func(data []byte) []byte { scramble(data[page : page+80]); return data },
		"the records scrambled":   func(data []byte) []byte { scramble(data[2*page:]); return data },
		"a name changed in place": func(data []byte) []byte { return []byte(strings.ReplaceAll(string(data), "resident-a", "resident-x")) },
	} {
		o.load.advance(inFlight)
		each(o.residents, func(pod caller.Pod) { o.load.repeat(func() error { return o.load.mount(pod) }) })
		o.crash(func() {
			data, err := os.ReadFile(journal)
			o.must(err)
			o.must(os.WriteFile(journal, damage(data), 0o600))
		})
		if err := os.Remove(journal + ".damaged"); err != nil || !strings.Contains(o.broker.Output(), "cannot use the journal") {
			t.Errorf("%s: the journal was not moved aside and reported (%v)", name, err)
		}
		o.failRefresh(o.residents[0])
	}
	var total tally
	o.finish(&total)
	t.Log(&total)
}

func TestAFullDiskStopsNoPod(t *testing.T) {
	t.Parallel()
	const diskBytes = 1 << 20
	n := newNode(t)
	n.must(os.Mkdir(n.StateDir(), 0o700))
	mountTmpfs(t, n.StateDir(), fmt.Sprint("mode=0700,size=", diskBytes))
	o := startCrashRig(n)
	leaving := []caller.Pod{inlinePod("leaving-a"), inlinePod("leaving-b")}
	each(leaving, o.load.start)
	ballast := filepath.Join(n.StateDir(), "ballast")
	if err := os.WriteFile(ballast, make([]byte, diskBytes), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}

	var newcomers []caller.Pod
	startUnrecorded := func() {
		// The journal first uses up the pages that it has. A pod whose intent got the last of them must wait.
		o.wait("a pod to start with no record", func() bool {
			pod := inlinePod(fmt.Sprint("newcomer-", len(newcomers)))
			newcomers = append(newcomers, pod)
			return o.load.mount(pod) == nil && hasLine(o.broker.Output(), "volume="+pod.Name+" ", "action=unjournaled", unix.ENOSPC.Error())
		})
	}
	startUnrecorded()
	o.failRefresh(o.residents[0])
	o.load.end(leaving[0])
	unrecorded := newcomers[len(newcomers)-1]
	o.crash(func() {})
	startUnrecorded()
	o.failRefresh(unrecorded)
	o.load.end(leaving[1])

	n.must(os.Remove(ballast))
	each(newcomers, o.load.start)
	each(newcomers, o.load.end)
	var total tally
	o.finish(&total)
	t.Logf("%d pods came while the disk was full: %s", len(newcomers), &total)
}
