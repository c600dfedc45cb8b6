// Package deaths remembers when the driver died, and which volumes' calls it
// was running. It is held in memory and bounded.
package deaths

import (
	"slices"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	maxDeaths = 8
	// maxVolumes bounds the unanswered calls that are kept of one instance.
	maxVolumes = 4096
)

// Log holds one driver's deaths.
type Log struct {
	instances wire.Instances
	replaced  func(wire.InstanceID) bool
	now       func() time.Time

	mu sync.Mutex
	// living has the instances with unanswered calls that are not gone yet.
	living map[wire.InstanceID]*unanswered
	// dead is sorted, newest first.
	dead []*unanswered
}

// unanswered has the calls that one instance was sent and never answered.
type unanswered struct {
	// at is when the last was lost, and version the driver's at that time.
	at      time.Time
	version string
	calls   map[string]call
}

type call struct {
	method    *method.Method
	recovered bool
}

// New returns an empty log. replaced, if not nil, reports whether a newer
// instance was serving when this one ended.
func New(instances wire.Instances, replaced func(wire.InstanceID) bool, now func() time.Time) *Log {
	if replaced == nil {
		replaced = func(wire.InstanceID) bool { return false }
	}
	return &Log{instances: instances, replaced: replaced, now: now, living: map[wire.InstanceID]*unanswered{}}
}

// Ended notes how a call that changes state ended. Every call that is open when
// an instance dies ends as lost, so calls need not be noted when they start.
func (l *Log) Ended(id wire.InstanceID, m *method.Method, volume string, result wire.Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if result.Delivery == policy.Delivery_LOST {
		l.lost(id, m, volume)
		return
	}
	l.bury()
	// Had the instance still been at work on the volume, it would have said ABORTED.
	if u := l.living[id]; u != nil && result.Delivery == policy.Delivery_ANSWERED && (result.OK() || result.Code().Final()) {
		if delete(u.calls, volume); len(u.calls) == 0 {
			delete(l.living, id)
		}
	}
	for _, u := range l.dead {
		if result.OK() && u.calls[volume].method == m {
			u.calls[volume] = call{m, true}
		}
	}
}

func (l *Log) lost(id wire.InstanceID, m *method.Method, volume string) {
	u := l.living[id]
	if u == nil {
		l.bury()
		u = &unanswered{calls: map[string]call{}}
		l.living[id] = u
	}
	u.at, u.version = l.now(), l.instances.Driver().GetVersion()
	if len(u.calls) < maxVolumes {
		u.calls[volume] = call{method: m}
	}
}

// bury turns the instances that are gone into deaths.
func (l *Log) bury() {
	for id, u := range l.living {
		if !l.instances.Gone(id) {
			continue
		}
		if delete(l.living, id); !l.replaced(id) {
			l.dead = slices.Insert(l.dead, 0, u)
			slices.SortStableFunc(l.dead, func(a, b *unanswered) int { return b.at.Compare(a.at) })
			l.dead = l.dead[:min(len(l.dead), maxDeaths)]
		}
	}
}

// Of returns the deaths as they concern the volume, newest first. Those of
// another version are left out: it was upgraded, or is not what runs now.
func (l *Log) Of(volume string) []*policy.Death {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bury()
	var deaths []*policy.Death
	for _, u := range l.dead {
		if u.version != l.instances.Driver().GetVersion() {
			continue
		}
		death := &policy.Death{AtMs: u.at.UnixMilli()}
		if c, ran := u.calls[volume]; ran && volume != "" {
			death.Method, death.Recovered = c.method.Name, c.recovered
			death.Alone = len(u.calls) == 1 && !c.method.Teardown() && !c.method.Delete
		}
		deaths = append(deaths, death)
	}
	return deaths
}
