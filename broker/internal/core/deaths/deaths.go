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
	// readLife is how long a driver is taken to work on a read whose caller has given it up.
	readLife = 2 * time.Minute
)

// Endings is what the transport has seen of the end of an instance.
type Endings interface {
	// Replaced reports whether a newer instance was serving when this one ended.
	Replaced(id wire.InstanceID) bool
	// LastLostRead is when it last left a read, a listing or a stream unanswered.
	LastLostRead(id wire.InstanceID) time.Time
}

// Log holds one driver's deaths.
type Log struct {
	instances wire.Instances
	endings   Endings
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
	// reading is set if a call that changes nothing was open too.
	reading bool
}

type call struct {
	method    *method.Method
	recovered bool
	// mixed is set if the volume had a call of another method unanswered too.
	mixed bool
}

// New returns an empty log. endings may be nil.
func New(instances wire.Instances, endings Endings, now func() time.Time) *Log {
	return &Log{instances: instances, endings: endings, now: now, living: map[wire.InstanceID]*unanswered{}}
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
		if c := u.calls[volume]; result.OK() && c.method == m {
			c.recovered = true
			u.calls[volume] = c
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
	if earlier, known := u.calls[volume]; known || len(u.calls) < maxVolumes {
		u.calls[volume] = call{method: m, mixed: known && (earlier.mixed || earlier.method != m)}
	}
}

// bury turns the instances that are gone into deaths.
func (l *Log) bury() {
	for id, u := range l.living {
		if !l.instances.Gone(id) {
			continue
		}
		if delete(l.living, id); l.endings != nil {
			if l.endings.Replaced(id) {
				continue
			}
			u.reading = l.endings.LastLostRead(id).After(u.at.Add(-readLife))
		}
		l.dead = slices.Insert(l.dead, 0, u)
		slices.SortStableFunc(l.dead, func(a, b *unanswered) int { return b.at.Compare(a.at) })
		l.dead = l.dead[:min(len(l.dead), maxDeaths)]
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
			death.Alone = !c.method.Teardown() && (onlyCommon(volume, u) || c.method.Delete && onlyCommon(volume, l.during(volume, c.method)...))
		}
		deaths = append(deaths, death)
	}
	return deaths
}

// during returns the deaths at which this call was open, and since which it has not succeeded.
func (l *Log) during(volume string, m *method.Method) []*unanswered {
	return slices.DeleteFunc(slices.Clone(l.dead), func(u *unanswered) bool {
		c := u.calls[volume]
		return c.method != m || c.recovered || u.version != l.instances.Driver().GetVersion()
	})
}

// onlyCommon reports whether the volume's call is the only one that was open at each of these deaths.
// That is enough to blame a delete: deletes come in crowds, and no pod waits for one that is blamed wrongly.
func onlyCommon(volume string, deaths ...*unanswered) bool {
	atEach := func(open func(*unanswered) bool) bool {
		return !slices.ContainsFunc(deaths, func(u *unanswered) bool { return !open(u) })
	}
	if atEach(func(u *unanswered) bool { return u.reading || u.calls[volume].mixed }) {
		return false
	}
	for other := range deaths[0].calls {
		if other != volume && atEach(func(u *unanswered) bool { return u.calls[other].method != nil }) {
			return false
		}
	}
	return true
}
