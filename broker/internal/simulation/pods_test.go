package simulation

import (
	"context"
	"fmt"
	"time"
)

// pod is the user of one target. Nomad's tasks leave nothing that a broker could read, so they have none.
type pod struct {
	// wanted is set from the first try to start the pod until it is stopped.
	wanted, running bool
	// container numbers its newest container, whose file outlasts a reboot. It is 0 if there has been none.
	container int
}

// podEvent is something that happens to the pod of a target.
type podEvent struct {
	target string
	what   podChange
}

type podChange string

const (
	containerStarts podChange = "starts a container"
	podStops        podChange = "is stopped"
	podRemoved      podChange = "has its directory removed"
)

func (e podEvent) String() string { return fmt.Sprintf("the pod of %s %s", e.target, e.what) }

// wiped is an unpublish deleting an inline volume from the node's disk.
type wiped struct {
	target string
	by     rpcID
}

func (e wiped) String() string {
	return fmt.Sprintf("        the data of %s is deleted (rpc %d)", e.target, e.by)
}

func (w *world) wantPod(v volume, n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if target := v.target(n); w.pods[target] == nil {
		w.pods[target] = &pod{}
	}
	w.pods[v.target(n)].wanted = true
}

// runPod starts the pod's first container, once its image has been pulled.
func (w *world) runPod(ctx context.Context, v volume, n int, pull time.Duration) {
	w.later(pull+11*time.Microsecond, func() {
		if ctx.Err() == nil && !w.pods[v.target(n)].running {
			w.startContainer(v, n)
		}
	})
}

// startContainer starts one on whatever is at the target, if kubelet holds that for published. The caller holds the lock.
func (w *world) startContainer(v volume, n int) {
	if p := w.pods[v.target(n)]; p != nil && p.wanted && !v.nomad && w.beliefs[w.request(publish, v, n).key()] == present {
		w.containers++
		p.running, p.container = true, w.containers
		w.record(podEvent{v.target(n), containerStarts})
	}
}

func (w *world) endPod(v volume, n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.pods[v.target(n)]; p != nil && p.wanted {
		p.wanted, p.running = false, false
		w.record(podEvent{v.target(n), podStops})
	}
}

// removePod deletes the directory of a stopped pod, unless a mount is left in it.
func (w *world) removePod(v volume, n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.pods[v.target(n)]; p != nil && p.container != 0 && !p.wanted && !w.places[v.target(n)].mounted {
		p.container = 0
		w.record(podEvent{v.target(n), podRemoved})
	}
}
