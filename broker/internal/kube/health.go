package kube

import (
	"context"
	"log/slog"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csiward/csiward/internal/printable"
)

const maxProblem = 512

// health remembers what does not work, so that each trouble is logged once.
type health struct {
	log *slog.Logger

	mu       sync.Mutex
	problems map[resource]apiProblem
}

func newHealth(log *slog.Logger) *health {
	return &health{log: log, problems: map[resource]apiProblem{}}
}

type apiProblem struct {
	forbidden bool
	text      string
}

// failed notes an error, unless its worker has been stopped. An optional
// resource is one that Events can do without.
func (h *health) failed(ctx context.Context, r resource, optional bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	t := apiProblem{forbidden: apierrors.IsForbidden(err), text: printable.Clip(err.Error(), maxProblem)}
	switch {
	case !t.forbidden:
		if !h.unreachable() {
			h.log.Warn("the Kubernetes API cannot be used; calls go on without it, and the broker keeps trying", "error", t.text)
		}
	case h.problems[r].forbidden:
	case optional && r == corePods:
		h.log.Info("this node's pods cannot be watched, so their names may be missing without podInfoOnMount; this rule would give them", "rule", r.rule())
	case r == watchedEvents:
		h.log.Warn("Events cannot be watched, so a pod whose attachment is lost waits for the regular repeat; add this rule to a ClusterRole of this pod's service account", "rule", r.rule())
	case optional:
		h.log.Info("PersistentVolumes are not readable, so an Event that has no pod goes on the node; this rule would put it on the claim", "rule", r.rule())
	default:
		h.log.Warn("an RBAC rule is missing; add it to a ClusterRole of this pod's service account", "rule", r.rule(), "error", t.text)
	}
	if t.forbidden {
		t.text = r.lacked()
	}
	h.problems[r] = t
}

func (h *health) worked(r resource) {
	h.mu.Lock()
	defer h.mu.Unlock()
	was, hadProblem := h.problems[r]
	delete(h.problems, r)
	switch {
	case was.forbidden:
		h.log.Info("the missing RBAC rule is there now", "resource", r.name)
	case hadProblem && !h.unreachable():
		h.log.Info("the Kubernetes API is in use again")
	}
}

func (h *health) unreachable() bool {
	for _, t := range h.problems {
		if !t.forbidden {
			return true
		}
	}
	return false
}

func (h *health) forget(r resource) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.problems, r)
}

func (h *health) problem(r resource) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.problems[r].text
}
