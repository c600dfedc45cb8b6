package watch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// askEvery is how often the driver and its registration are asked about while an eviction is near.
	askEvery = 2 * time.Second
	// Their answers may take this long.
	driverTimeout, registrationTimeout = 2 * time.Second, 5 * time.Second
)

// steadiness is for how long a new pod could have got its volume.
type steadiness struct {
	// asking keeps the answers in order, and guards instance.
	asking   sync.Mutex
	instance wire.InstanceID
	// The Watcher's mutex guards this.
	guard.Driver
}

// followDriver has a goroutine of its own, so that no slow eviction leaves a gap in what is known.
func (w *Watcher) followDriver(ctx context.Context) {
	for ctx.Err() == nil {
		var next <-chan time.Time
		requests, wanted := w.evictionRequests(), w.driverWanted
		if len(requests) > 0 {
			next = time.After(askEvery)
		}
		if slices.ContainsFunc(requests, w.near) {
			w.askDriver(ctx)
			wanted = nil // a hundred new requests need no hundred answers
		} else {
			w.mu.Lock()
			w.driver.Driver = guard.Driver{}
			w.mu.Unlock()
		}
		wanted.Await(ctx, next)
	}
}

// near reports whether the driver must be followed from now on, for the request's next try.
func (w *Watcher) near(request evictionRequest) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return request.evict != nil && guard.EvictMount(w.eviction(request)) == nil && time.Until(request.retry) <= guard.EvictAfter(request.evict)+askEvery
}

func (w *Watcher) askDriver(ctx context.Context) {
	w.driver.asking.Lock()
	defer w.driver.asking.Unlock()
	instance, problem := w.serving(ctx)
	if problem == "" {
		problem = w.unregistered(ctx)
	}
	if ctx.Err() != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case problem != "":
		w.driver.Driver = guard.Driver{Problem: problem}
	case w.driver.Since.IsZero() || instance != w.driver.instance: // it can crash and return between two questions
		w.driver.Driver, w.driver.instance = guard.Driver{Since: time.Now()}, instance
	}
}

// serving returns the instance that takes new calls, if it says that it is ready.
func (w *Watcher) serving(ctx context.Context) (_ wire.InstanceID, problem string) {
	const away = "the driver is not back"
	_, known, release := w.Core.Borrow()
	defer release()
	ctx, cancel := context.WithTimeout(ctx, driverTimeout)
	defer cancel()
	if !ready(known.Instances.Forward(ctx, method.Find(policy.Probe), nil, wire.Forwarding{})) {
		return "", away
	}
	reservation, err := known.Instances.Acquire(ctx, wire.Route{})
	if err != nil {
		return "", away
	}
	defer reservation.Release()
	return reservation.Instance(), ""
}

func ready(probe wire.Result) bool {
	var reply csi.ProbeResponse
	if !probe.OK() || proto.Unmarshal(probe.Body, &reply) != nil {
		return probe.Code() == policy.Code_UNIMPLEMENTED
	}
	return reply.GetReady() == nil || reply.GetReady().GetValue()
}

func (w *Watcher) unregistered(ctx context.Context) (problem string) {
	ctx, cancel := context.WithTimeout(ctx, registrationTimeout)
	defer cancel()
	switch registered, err := w.Cluster.Registered(ctx); {
	case err != nil:
		return "it is not known whether the driver is registered with kubelet: " + err.Error()
	case !registered:
		return "the driver is not registered with kubelet; look at its registrar"
	default:
		return ""
	}
}
