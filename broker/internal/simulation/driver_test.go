package simulation

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
)

type instanceID = wire.InstanceID

const (
	grace     = 3 * time.Second
	lateBy    = 7 * time.Second
	leastWork = 5 * time.Millisecond
)

// instance is one process of the model driver. The world's lock guards it, and
// the callers of the functions in this file hold that lock.
type instance struct {
	id         instanceID
	dead, gone bool
	died       chan struct{}
	// busy holds the work under way, which goes on when its RPC has ended.
	busy []*work
}

type work struct {
	id      rpcID
	request request
	code    codes.Code
	done    chan struct{}
}

// status is nil for OK.
func (job *work) status() *status.Status {
	if job.code == codes.OK {
		return nil
	}
	return status.New(job.code, fmt.Sprintf("rpc %d failed.", job.id))
}

func (in *instance) works() bool { return !in.dead && len(in.busy) > 0 }

func (w *world) addInstance() {
	in := &instance{id: instanceID(fmt.Sprintf("instance-%d", len(w.instances))), died: make(chan struct{})}
	w.instances = append(w.instances, in)
	w.record(remark(in.id + " starts"))
}

func (w *world) instance(id instanceID) *instance {
	if i := slices.IndexFunc(w.instances, func(in *instance) bool { return in.id == id }); i >= 0 {
		return w.instances[i]
	}
	return nil
}

// newest returns the newest instance that lives, or nil.
func (w *world) newest() *instance {
	for _, in := range slices.Backward(w.instances) {
		if !in.dead {
			return in
		}
	}
	return nil
}

func (w *world) kill(in *instance) {
	if in.dead {
		return
	}
	in.dead = true
	close(in.died)
	w.record(remark(in.id + " dies"))
	w.later(grace, func() {
		in.gone = true
		w.record(gone{in.id})
	})
}

// begin starts work on an RPC. As real drivers do, an instance answers ABORTED
// while it works on the same path or attachment, and knows nothing of the others.
func (w *world) begin(in *instance, id rpcID, r request, f fault) *work {
	job := &work{id: id, request: r, code: f.code, done: make(chan struct{})}
	pending := r.method.Subject != "" && slices.ContainsFunc(in.busy, func(other *work) bool {
		return other.request.key() == r.key() || r.method.Subject == method.Attach && conflict(r, other.request)
	})
	if pending {
		job.code, f = codes.Aborted, fault{effect: nothing}
	} else {
		job.code, f.effect = w.outcome(r, f)
		in.busy = append(in.busy, job)
	}
	if f.effect == late && (job.code != codes.OK || f.takes > 0) {
		f.effect = whole // A driver that answers an error has stopped working.
	}
	if f.early {
		w.apply(job, f.effect)
	}
	if f.fate == instanceDies {
		w.later(leastWork/2, func() {
			w.kill(in)
			w.addInstance()
		})
	}
	w.later(leastWork+f.takes, func() {
		if in.dead {
			return
		}
		if !f.early {
			w.apply(job, f.effect)
		}
		in.busy = slices.DeleteFunc(in.busy, func(other *work) bool { return other == job })
		close(job.done)
	})
	return job
}

// outcome is the fault's code and effect, unless the driver's own habits decide.
func (w *world) outcome(r request, f fault) (codes.Code, effect) {
	switch p, flaws := w.places[r.key().Location], w.flawed[r.volume]; {
	case w.strict && r.is(stage, publish) && p.mounted && p.readonly != (r.readonly || r.hasFlag("ro")):
		return codes.AlreadyExists, nothing
	case f.code == codes.OK && f.effect == whole && !p.mounted && slices.Contains(flaws.failsAfterMount, r.method.Name):
		return codes.Internal, whole
	case flaws.picky && r.is(unpublish) && p.made && !p.mounted:
		return codes.Internal, nothing
	}
	return f.code, f.effect
}

// mountLate mounts after the answer, unless a teardown or a reboot comes first.
func (w *world) mountLate(job *work) {
	path := job.request.key().Location
	w.lateMounts[path] = job
	w.later(lateBy, func() {
		if w.lateMounts[path] == job {
			delete(w.lateMounts, path)
			w.apply(job, whole)
		}
	})
}

// apply does the work. Whatever is already mounted passes for finished: the
// false OK over a leftover.
func (w *world) apply(job *work, e effect) {
	r := job.request
	path := r.key().Location
	v, p := w.volumeAt(path), w.places[path]
	switch {
	case e == nothing || !r.is(stage, publish, unstage, unpublish):
		return
	case r.method.Teardown():
		delete(w.lateMounts, path)
		p = place{made: e == half && p.made}
		if v.inline && !v.memory {
			w.record(wiped{path, job.id})
		}
	case p.mounted && p.stale && r.is(stage) && e == whole:
		w.set(path, place{made: p.made}, job.id)
		p = w.mount(job, p.readonly)
	case p.mounted || r.is(stage) && r.block:
	case e == half:
		p.made = true
	case e == late:
		p.made = p.made || r.is(publish)
		w.mountLate(job)
	default:
		p = w.mount(job, r.readonly || r.hasFlag("ro"))
	}
	w.set(path, p, job.id)
}
