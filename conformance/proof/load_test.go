//go:build long

package proof

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
)

const (
	workers     = 4
	volumeBytes = 1 << 20
	// repeatAfter stands for the callers' first back-off.
	repeatAfter = 20 * time.Millisecond
)

// traffic says how a load behaves.
type traffic struct {
	// rest is each worker's pause between two volumes.
	rest time.Duration
	// beforeStep, if set, runs before a volume is made, before its pods are refreshed, and before they go.
	beforeStep func()
	// fickle pods are now and then deleted after one try, however it ended.
	fickle bool
	// rude callers give their first try almost no time, and send two refreshes at once.
	rude bool
	// readonly says that the broker makes reader-only volumes read-only.
	readonly bool
}

// load takes volumes through their whole life, as a cluster does: every call is repeated until it succeeds.
type load struct {
	traffic
	node     *node
	stopping atomic.Bool
	running  sync.WaitGroup
	begun    atomic.Int64

	mu    sync.Mutex
	harms []string
}

func (n *node) startLoad(how traffic) *load {
	l := &load{traffic: how, node: n}
	for range workers {
		attacher, err := caller.NewAttacher(n.ctx, n.conn)
		n.must(err)
		l.running.Go(func() {
			for !l.stopping.Load() && n.ctx.Err() == nil {
				l.live(attacher, l.begun.Add(1))
				time.Sleep(l.rest)
			}
		})
	}
	n.t.Cleanup(l.running.Wait)
	return l
}

// live is one volume's life. Its number decides its kind.
func (l *load) live(attacher *caller.Attacher, number int64) {
	ctx, name := l.node.ctx, fmt.Sprint("v", number)
	l.step()
	if number%3 == 0 {
		l.run(number, inlinePod(name))
		return
	}
	provisioner, volume := caller.NewProvisioner(l.node.conn), marked(caller.Volume{Size: volumeBytes})
	l.repeat(func() (err error) {
		volume, err = provisioner.Create(ctx, name, volume)
		return err
	})
	if l.readonly && number%3 == 1 {
		volume.Mode = caller.ReadOnlyMany
	}
	l.repeat(func() error { return attacher.Attach(ctx, volume, nodeID) })
	l.repeat(func() error { return attacher.Reconcile(ctx) })
	l.run(number, caller.Pod{Name: name + "a", Volume: volume, Tokens: tokens}, caller.Pod{Name: name + "b", Volume: volume, Tokens: tokens})
	l.repeat(func() error { return attacher.Detach(ctx, volume, nodeID) })
	l.repeat(func() error { return provisioner.Delete(ctx, name) })
}

func inlinePod(name string) caller.Pod {
	volume := marked(caller.Volume{ID: name, Context: map[string]string{driver.FillKey: "true"}})
	return caller.Pod{Name: name, Inline: true, Volume: volume, Tokens: tokens}
}

// run starts the pods of one volume, refreshes them and deletes them.
func (l *load) run(number int64, pods ...caller.Pod) {
	if l.fickle && number%4 == 0 {
		_ = l.mount(pods[0]) // whatever the answer, nothing may be left
		l.delete(pods[0])
		return
	}
	l.start(pods[0])
	l.step()
	each(pods, func(pod caller.Pod) {
		if pod.Name != pods[0].Name {
			l.start(pod)
		}
		if l.rude {
			defer begin(func() error { return l.mount(pod) })() //nolint:errcheck // the other refresh is the one that counts
		}
		l.repeat(func() error { return l.mount(pod) })
	})
	l.step()
	each(pods, l.end)
}

func each(pods []caller.Pod, do func(caller.Pod)) {
	var all sync.WaitGroup
	for _, pod := range pods {
		all.Go(func() { do(pod) })
	}
	all.Wait()
}

func (l *load) step() {
	if l.beforeStep != nil {
		l.beforeStep()
	}
}

func (l *load) mount(pod caller.Pod) error { return l.node.kubelet.Mount(l.node.ctx, pod) }

// data is a directory that the pod makes in its volume.
func (l *load) data(pod caller.Pod) string {
	return filepath.Join(l.node.kubelet.Target(pod), pod.Name)
}

// start mounts the pod's volume, and looks at it as the pod would.
func (l *load) start(pod caller.Pod) {
	if l.rude {
		ctx, cancel := context.WithTimeout(l.node.ctx, slowCall/2)
		_ = l.node.kubelet.Mount(ctx, pod) // repeated below
		cancel()
	}
	l.repeat(func() error { return l.mount(pod) })
	target := l.node.kubelet.Target(pod)
	var fs unix.Statfs_t
	if err := unix.Statfs(target, &fs); err != nil || int64(fs.Blocks)*fs.Bsize < volumeBytes && !l.couldNotUndo(pod) {
		l.harm("pod %s got a half-made volume of %d blocks (%v)", pod.Name, fs.Blocks, err)
	}
	if _, err := os.Stat(filepath.Join(target, driver.ContentFile)); pod.Inline && err != nil && !l.couldNotUndo(pod) {
		l.harm("pod %s got a half-made volume: %v", pod.Name, err)
	}
	if err := os.Mkdir(l.data(pod), 0o700); errors.Is(err, unix.EROFS) != (pod.Volume.Mode == caller.ReadOnlyMany) {
		l.harm("pod %s, with mode %s, wrote and got %v", pod.Name, pod.Volume.Mode, err)
	}
}

// couldNotUndo reports whether the broker has let go of the pod's volume, after the driver failed its last undo (G13).
func (l *load) couldNotUndo(pod caller.Pod) bool {
	teardown := unstage
	if pod.Inline {
		teardown = unpublish
	}
	undos := l.node.received().ForVolume(pod.Volume.ID).To(teardown)
	return len(undos) > 0 && undos[len(undos)-1].Code != cue.Code(codes.OK) && hasLine(l.node.Logs(), " volume="+pod.Volume.ID+" ", "action=let-go")
}

// end deletes a running pod, which must still have its volume and its data.
func (l *load) end(pod caller.Pod) {
	_, err := os.Stat(l.data(pod))
	if !hasVolume(l.node.kubelet.Target(pod)) || err != nil && pod.Volume.Mode != caller.ReadOnlyMany {
		l.harm("pod %s lost its volume (%v)", pod.Name, err)
	}
	l.delete(pod)
}

func (l *load) delete(pod caller.Pod) {
	l.repeat(func() error {
		err := l.node.kubelet.Delete(l.node.ctx, pod)
		if errors.Is(err, caller.ErrTerminating) {
			l.harm("pod %s: %v", pod.Name, err)
			return nil
		}
		return err
	})
}

func (l *load) repeat(call func() error) {
	for pause := repeatAfter; l.node.ctx.Err() == nil; pause = min(2*pause, 8*repeatAfter) {
		err := call()
		if err == nil {
			return
		}
		if time.Sleep(pause); l.node.ctx.Err() != nil {
			l.node.t.Errorf("a call never succeeded: %v", err)
		}
	}
}

func (l *load) harm(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.harms = append(l.harms, fmt.Sprintf(format, args...))
}

// advance waits until so many more calls have changed state.
func (l *load) advance(calls int) {
	l.node.t.Helper()
	_, before := l.node.history.counts()
	l.node.wait("the load to advance", func() bool {
		_, now := l.node.history.counts()
		return now >= before+calls
	})
}

// finish lets each volume end its life, and returns all that went wrong: for the
// pods, by the rules, and in the mount table and the backend, which must be empty.
func (l *load) finish(killed map[string]time.Time, rules ...rule) []string {
	n := l.node
	n.t.Helper()
	l.stopping.Store(true)
	l.running.Wait()
	left, err := mountinfo.GetMounts(mountinfo.PrefixFilter(n.Path("kubelet")))
	n.must(err)
	for _, mount := range left {
		l.harm("a mount leaked at %s", mount.Mountpoint)
	}
	state, err := n.Backend.Read()
	n.must(err)
	for id := range state.Volumes {
		l.harm("volume %s leaked", id)
	}
	rules = append(rules, onlyAskedTeardown, earnedOK)
	return append(l.harms, evidence{n.history.since(0), n.received(), killed}.check(rules...)...)
}

func (n *node) expectNone(violations []string) {
	n.t.Helper()
	if len(violations) > 0 {
		n.t.Errorf("%d violations, among them:\n%s", len(violations), strings.Join(violations[:min(len(violations), 10)], "\n"))
	}
}

// tally adds up the runs of one test, for its log.
type tally struct{ volumes, calls, failed, undone atomic.Int64 }

func (s *tally) add(l *load) {
	sent, _ := l.node.history.counts()
	s.volumes.Add(l.begun.Load())
	s.calls.Add(int64(sent))
	s.failed.Add(int64(len(l.node.history.failures())))
	s.undone.Add(int64(strings.Count(l.node.Logs(), "action=undo reason=")))
}

func (s *tally) String() string {
	return fmt.Sprintf("%d volumes, %d calls, %d of them failed, %d decisions to undo", s.volumes.Load(), s.calls.Load(), s.failed.Load(), s.undone.Load())
}
