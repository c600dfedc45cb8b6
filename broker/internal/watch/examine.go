package watch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// A round starts the next filesystem when one has answered, or has given no answer for patience.
	// So sound mounts need one thread between them, and hung ones do not wait for each other.
	patience = 20 * time.Millisecond
	// goneFor is how long a mount must stay away. A driver that repairs one unmounts it first.
	goneFor = time.Second
)

// wanted says how a mount is to be examined.
type wanted struct {
	// probe is how long it has to answer. With 0 it is not touched.
	probe time.Duration
	// lasting is set for the rounds, which nobody waits for.
	lasting bool
	// stands reports whether the look is still wanted after a bypass or a reload.
	stands func(*chain.Chain) bool
}

// watchedBy lets a mount be probed only for a policy that enforces, or that could not else say whom it would evict.
func watchedBy(current *chain.Chain, p published) wanted {
	w := wanted{lasting: true}
	links := current.Watching(p.request)
	for _, l := range links {
		if !l.Observe || slices.Contains(l.Grants, policy.Grant_EVICT) {
			w.probe = max(w.probe, guard.ProbeLimit(l.ProbeMs))
		}
	}
	w.stands = func(now *chain.Chain) bool {
		return now == current && !slices.ContainsFunc(links, func(l *chain.Link) bool { return now.Bypassed(l, p.Volume) })
	}
	return w
}

// examination is one look at a mount. A call that may change the mount ends idle, and the look then counts for nothing.
type examination struct {
	published
	wanted
	idle context.Context //nolint:containedctx // the look's own life
	done func()
	at   mounts.PathState
}

// examineAll asks each filesystem once, and passes on each finding as soon as it is made.
func (w *Watcher) examineAll(ctx context.Context, known evidence.Source, all []published, how func(published) wanted, found func(published, *policy.Finding)) {
	if len(all) == 0 {
		return
	}
	known.Mounts.Refresh() // nothing announces that a filesystem has turned read-only
	var running sync.WaitGroup
	defer running.Wait()
	for _, group := range w.byFilesystem(ctx, known, all, how) {
		ended := make(chan struct{})
		running.Go(func() {
			defer close(ended)
			examineGroup(known, group, found)
		})
		select {
		case <-ended:
		case <-time.After(patience):
		}
	}
}

func (w *Watcher) byFilesystem(ctx context.Context, known evidence.Source, all []published, how func(published) wanted) (groups [][]*examination) {
	index := map[mounts.Filesystem]int{}
	for _, p := range all {
		e := &examination{published: p, wanted: how(p)}
		if e.idle, e.done = w.Core.WhileIdle(ctx, p.Volume, p.Path, e.stands); e.idle.Err() == nil {
			e.at = known.Look(p.Path)
		}
		i := len(groups)
		if e.at.Top != nil {
			if first, seen := index[e.at.Top.Filesystem()]; seen {
				i = first
			}
			index[e.at.Top.Filesystem()] = i
		}
		if i == len(groups) {
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], e)
	}
	return groups
}

// examineGroup probes the first of a filesystem's mounts that stays idle, and judges all by its answer if that holds for all.
func examineGroup(known evidence.Source, group []*examination, found func(published, *policy.Finding)) {
	var answer mounts.Answer
	for _, e := range group {
		if answer.Health == policy.Health_NOT_PROBED || answer.OwnOnly() {
			answer = known.ProbePublished(e.idle, e.Published, e.at, mounts.Ask{Limit: e.probe, Watch: e.lasting})
		}
		if f := e.judge(known, answer); f != nil {
			found(e.published, f)
		}
		e.done()
	}
}

// judge returns nil if nothing can be said.
func (e *examination) judge(known evidence.Source, answer mounts.Answer) *policy.Finding {
	unanswered := e.probe > 0 && e.at.Top != nil && answer.Health == policy.Health_NOT_PROBED
	if !e.at.Evidence || unanswered || e.idle.Err() != nil {
		return nil
	}
	if e.probe == 0 {
		answer = mounts.Answer{}
	}
	f := known.Finding(e.Published, e.at, answer)
	vanished := !e.at.Mounted && (f.Condition == policy.Condition_GONE || f.Condition == policy.Condition_DEAD)
	if vanished {
		_ = wait.Sleep(e.idle, goneFor) // idle is checked below
		if r := known.Book.Get(e.Key()); r.Fuse {
			known.Instances.AwaitConnectedOrGone(e.idle, r.Success.Instance) // or only the next round would know that it has died
		}
		again := known.Look(e.Path)
		if f = known.Finding(e.Published, again, mounts.Answer{}); !again.Evidence || again.Mounted || f.Condition == policy.Condition_WELL {
			return nil
		}
	}
	// The driver may still be at work on a call that its caller has given up.
	r := known.Book.Get(e.Key())
	if e.idle.Err() != nil || known.InDoubt(r) && vanished {
		return nil
	}
	if r.Exists() && !r.Fuse && evidence.IsFuse(e.at) { // it appeared after the driver's OK
		known.Book.Apply(e.Key(), journal.SawFuse{})
	}
	e.Seen, f.Usage = known.See(e.Published, e.at, answer), nil
	return f
}
