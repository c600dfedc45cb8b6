//go:build long

package differential

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/habit"
)

const (
	nodeID = "node-a"

	// A caller's patience is counted in tries, so that it does not depend on the machine's speed.
	// The real kubelet has kept a pod waiting for four minutes by its tenth.
	tries = 10
	// lateCalls is how many more calls may fail with the broker than without. These callers
	// repeat at once, so of the promise's three calls or 60 seconds it is the calls that run out.
	lateCalls                = 3
	firstBackoff, maxBackoff = 10 * time.Millisecond, 250 * time.Millisecond
	callDeadline             = 2 * time.Minute
	// shortDeadline stands for callDeadline when a fault outlasts the caller.
	shortDeadline = 100 * time.Millisecond
)

// step is a point of a life at which the two sides are compared.
type step string

const (
	attached     step = "the volume is attached"
	quitterEnds  step = "a pod that is deleted early ends"
	firstStarts  step = "the first pod starts"
	secondStarts step = "a second pod starts"
	firstGoesOn  step = "the first pod goes on"
	podsEnd      step = "both pods end"
	nextStarts   step = "a later pod starts"
	volumeFreed  step = "the volume is freed"
)

func steps() []step {
	return []step{attached, quitterEnds, firstStarts, secondStarts, firstGoesOn, podsEnd, nextStarts, volumeFreed}
}

// result is how far a step got, and the error that stopped it there. An attach or a teardown that is done counts as reads.
type result struct {
	access access
	err    error
	// failed counts the calls that got an error.
	failed int
	// ran is set for a teardown after a pod that kubelet had started.
	ran bool
}

type outcome map[step]result

// use is a way for pods to use a volume.
type use string

const (
	writer      use = "writer"
	reader      use = "reader"
	ext4Writer  use = "ext4 writer"
	blockWriter use = "block writer"
	blockReader use = "block reader"
)

func (u use) block() bool  { return u == blockWriter || u == blockReader }
func (u use) writes() bool { return u != reader && u != blockReader }

// usesOf returns what the driver serves. The first is the one that meets every fault.
func usesOf(habits habit.Set) []use {
	switch {
	case habits.Has(habit.RequireReadonly):
		return []use{reader}
	case habits.Has(habit.DeviceNode):
		return []use{blockWriter, blockReader, writer, reader}
	case habits.Has(habit.NoBlock):
		return []use{writer, reader}
	case (habits.UsesShare() && !habits.MountsOverlay()) || habits.Has(habit.Refresh, habit.RefuseMountFlags):
		return []use{writer, reader, blockWriter, blockReader}
	}
	return []use{writer, reader, blockWriter, blockReader, ext4Writer}
}

// story is what happens to one volume.
type story struct {
	use   use
	fault fault
	// patience is how many calls a pod gets that is deleted without having started.
	patience int
	// quitter puts such a pod before the first.
	quitter bool
	// passBy, if set, is the number of the first pod's call that goes straight to the driver.
	passBy int
}

func (s story) name() string {
	name := fmt.Sprintf("%s, %s", s.use, s.fault.name)
	if s.quitter {
		name += fmt.Sprintf(", after a pod that gave up at call %d", s.patience)
	}
	if s.passBy > 0 {
		name += fmt.Sprintf(", with call %d past the broker", s.passBy)
	}
	return name
}

// life is a story as it is played on one node.
type life struct {
	*node
	story
	claim string
	// goal is the outcome without the broker, or nil on that side.
	goal outcome
	// excuse reports whether an error is a documented refusal, which more tries will not change.
	excuse  func(error) bool
	outcome outcome
	failed  map[step]int
	// ran is set once kubelet has started a pod, until the teardown after that.
	ran bool

	kubelet *caller.Kubelet
	volume  caller.Volume
	first   *pod
	// refusal kept a pod from starting that started without the broker. No more pods are tried then, since each may wait out a probe.
	refusal error
}

type pod struct {
	caller.Pod
	container *container // nil unless it runs
	err       error      // why it does not
}

// play fills in the outcome. Its error means that the test itself could not go on.
func (l *life) play(ctx context.Context) error {
	controller := &controller{life: l}
	l.kubelet = caller.NewKubelet(l.kubeletSocket(), l.rig.Path("kubelet", l.claim))
	l.kubelet.Driver = l.driverName()
	// New connections are most of a life's cost, so only where they could matter does kubelet make its own.
	if !l.fault.wholeNode && l.kubeletSocket() == l.controllerSocket() {
		l.kubelet.Conn = l.conn
	}
	if err := controller.provide(ctx); err != nil {
		return err
	}
	if err := l.cue(ctx, l.fault.cues); err != nil {
		return err
	}
	first, second, next := l.pod("first"), l.pod("second"), l.pod("next")
	l.first = first
	if l.ended(attached, controller.attach(ctx)); l.outcome[attached].access == nothing {
		return nil
	}
	if l.quitter {
		if err := l.quit(ctx, l.pod("quitter")); err != nil {
			return err
		}
	}
	if l.fault.meanwhile == nil {
		l.start(ctx, firstStarts, first)
	} else {
		interrupted := make(chan error)
		go func() { interrupted <- l.fault.meanwhile(ctx, l) }()
		l.mount(ctx, firstStarts, first)
		if err := <-interrupted; err != nil {
			return err
		}
		l.run(ctx, firstStarts, first)
	}
	if err := l.laterFault(ctx); err != nil {
		return err
	}
	l.start(ctx, secondStarts, second)
	l.republish(ctx, first)
	l.ended(podsEnd, errors.Join(l.end(ctx, podsEnd, first), l.end(ctx, podsEnd, second)))
	l.start(ctx, nextStarts, next)
	l.ended(volumeFreed, errors.Join(l.end(ctx, volumeFreed, next), controller.free(ctx)))
	return ctx.Err()
}

func (l *life) laterFault(ctx context.Context) error {
	if l.fault.later != nil {
		if err := l.fault.later(ctx, l); err != nil {
			return err
		}
	}
	if err := l.cue(ctx, l.fault.laterCues); err != nil || len(l.fault.laterCues) == 0 {
		return err
	}
	l.republish(ctx, l.first)
	return nil
}

func (l *life) cue(ctx context.Context, cues []cue.Cue) error {
	if len(cues) == 0 {
		return nil
	}
	own := make([]cue.Cue, len(cues))
	for i, c := range cues {
		c.VolumeID = l.volume.ID
		own[i] = c
	}
	return l.driver.AddCues(ctx, own...)
}

// pod returns a pod of the volume. Of a reader's pods only the first leaves out readOnly, as users often do.
func (l *life) pod(name string) *pod {
	p := caller.Pod{Name: name, Volume: l.volume, Inline: l.habits.Has(habit.Inline)}
	p.Readonly = !l.use.writes() && (name != "first" || p.Inline || l.habits.Has(habit.RequireReadonly))
	if p.Inline && name != "first" {
		p.Volume.ID += "-" + name
	}
	return &pod{Pod: p}
}

// repeat calls until it gets nil or its patience ends, and returns the last error.
func (l *life) repeat(ctx context.Context, s step, call func(context.Context) error) (err error) {
	limit := tries
	// A step that failed without the broker cannot be worse with it.
	if l.goal != nil && l.goal[s].access == nothing {
		limit = l.patience
	} else if l.goal != nil {
		limit += lateCalls
	}
	for try := range limit {
		deadline := callDeadline
		if l.fault.outlastsCaller && s == firstStarts && try < 2 {
			deadline = shortDeadline
		}
		ctx, cancel := context.WithTimeout(ctx, deadline)
		err = call(ctx)
		cancel()
		if err != nil {
			l.failed[s]++
			l.awaitDriver()
		}
		// The model kubelet does not recover from Terminating.
		if err == nil || errors.Is(err, caller.ErrTerminating) || l.excuse(err) || try == limit-1 {
			break
		}
		time.Sleep(min(firstBackoff<<try, maxBackoff))
	}
	return err
}

func (l *life) start(ctx context.Context, s step, p *pod) {
	l.mount(ctx, s, p)
	l.run(ctx, s, p)
}

func (l *life) mount(ctx context.Context, s step, p *pod) {
	if p.err = cmp.Or(l.refusal, l.fillShare(p.Volume)); p.err != nil {
		return
	}
	p.err = l.repeat(ctx, s, func(ctx context.Context) error {
		if s == firstStarts && l.failed[s]+1 == l.passBy {
			return l.kubelet.Via(l.driver.Socket).Mount(ctx, p.Pod)
		}
		return l.kubelet.Mount(ctx, p.Pod)
	})
	l.ran = l.ran || p.err == nil
	if l.goal[s].access > nothing {
		l.refusal = p.err
	}
}

// quit deletes a pod after a few calls, whatever their answers.
func (l *life) quit(ctx context.Context, p *pod) error {
	if err := l.fillShare(p.Volume); err != nil {
		return err
	}
	for try := 0; try < l.patience && !l.ran; try++ {
		l.ran = l.kubelet.Mount(ctx, p.Pod) == nil
	}
	// A mount that comes late must not meet the teardown on one side only.
	_ = l.driver.StartPod(ctx, l.kubelet.Target(p.Pod))
	l.ended(quitterEnds, l.end(ctx, quitterEnds, p))
	return nil
}

func (l *life) fillShare(volume caller.Volume) error {
	dir := l.rig.Backend.Share(volume.ID)
	if _, err := os.Stat(dir); err == nil || !l.habits.UsesShare() {
		return nil
	}
	return putContent(dir)
}

func putContent(dir string) error {
	return errors.Join(os.MkdirAll(dir, 0o750), os.WriteFile(filepath.Join(dir, driver.ContentFile), []byte(content), 0o600))
}

// run starts the container of a pod whose volume kubelet has mounted.
func (l *life) run(ctx context.Context, s step, p *pod) {
	// A volume that its unpublish deletes has no data before its pod has started, so an undo until then takes nothing.
	if p.err == nil && p.Inline && l.habits.Has(habit.DeleteInline) && s != firstGoesOn {
		p.err = putContent(l.rig.Backend.Share(p.Volume.ID))
	}
	if p.err == nil {
		p.container, p.err = l.startContainer(ctx, l.kubelet.Target(p.Pod))
	}
	l.judge(s, p)
}

func (l *life) startContainer(ctx context.Context, target string) (*container, error) {
	if l.habits.Has(habit.LateMount, habit.DaemonInPod) {
		if err := l.driver.StartPod(ctx, target); err != nil {
			return nil, err
		}
	}
	c := &container{
		block: l.use.block(), writer: l.use.writes(),
		filled: l.use != ext4Writer && (l.habits.UsesShare() || l.habits.Has(habit.Refresh)), nodeDevice: l.device,
	}
	if err := c.start(target); err != nil {
		return nil, fmt.Errorf("the container cannot start on %s: %w", target, err)
	}
	return c, nil
}

func (l *life) judge(s step, p *pod) {
	r := result{err: p.err, failed: l.failed[s]}
	if p.container != nil {
		r.access, r.err = p.container.use()
	}
	l.outcome[s] = r
}

// republish repeats the publish of a running pod. Its answer does not matter, only what it does to the pod.
func (l *life) republish(ctx context.Context, p *pod) {
	if p.container != nil {
		ctx, cancel := context.WithTimeout(ctx, callDeadline)
		defer cancel()
		_ = l.kubelet.Mount(ctx, p.Pod)
	}
	l.judge(firstGoesOn, p)
}

func (p *pod) stop() {
	if p.container != nil {
		p.container.stop()
		p.container = nil
	}
}

func (l *life) end(ctx context.Context, s step, p *pod) error {
	p.stop()
	return l.repeat(ctx, s, func(ctx context.Context) error { return l.kubelet.Delete(ctx, p.Pod) })
}

func (l *life) ended(s step, err error) {
	r := result{err: err, failed: l.failed[s], ran: l.ran}
	if err == nil {
		r.access = reads
	}
	l.outcome[s], l.ran = r, false
}

// harms returns the steps that went worse than without the broker.
func (l *life) harms() (harms []harm) {
	counted := !l.fault.timed
	for _, s := range steps() {
		switch got, goal := l.outcome[s], l.goal[s]; {
		case got.ran && !goal.ran:
			// Without the broker there was no volume to tear down. What is left of this one bears on all later steps.
			if got.err != nil {
				return harms
			}
		case got.access < goal.access:
			harms = append(harms, harm{l.name(), s, got.err})
		case goal.access > nothing && got.failed > goal.failed+lateCalls && counted:
			harms = append(harms, harm{l.name(), s, fmt.Errorf("only after %d failed calls, against %d", got.failed, goal.failed)})
		}
		// A pod that ends only with the broker takes its stage along, which the next pod then has to make.
		if (s == quitterEnds || s == podsEnd) && l.outcome[s].access > l.goal[s].access {
			counted = false
		}
	}
	return harms
}
