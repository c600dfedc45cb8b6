package kube

import (
	"context"
	"log/slog"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csiward/csiward/broker/internal/plain"
)

const maxProblem = 512

// health remembers what does not work, so that each trouble is logged once.
type health struct {
	log *slog.Logger

	mu       sync.Mutex
	troubles map[resource]trouble
}

type trouble struct {
	forbidden bool
	text      string
}

func newHealth(log *slog.Logger) *health { return &health{log: log, troubles: map[resource]trouble{}} }

// failed notes an error, unless its worker has been stopped. An optional
// resource is one that Events can do without.
func (h *health) failed(ctx context.Context, r resource, optional bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	t := trouble{forbidden: apierrors.IsForbidden(err), text: plain.Clip(err.Error(), maxProblem)}
	switch {
	case !t.forbidden:
		if !h.away() {
			h.log.Warn("the Kubernetes API cannot be used; calls go on without it, and the broker keeps trying", "error", t.text)
		}
	case h.troubles[r].forbidden:
	case optional:
		h.log.Info("PersistentVolumes are not readable, so an Event that has no pod goes on the node; this rule would put it on the claim", "rule", r.rule())
	default:
		h.log.Warn("an RBAC rule is missing; add it to a ClusterRole of this pod's service account", "rule", r.rule(), "error", t.text)
	}
	if t.forbidden {
		t.text = "the service account lacks the RBAC rule " + r.rule()
	}
	h.troubles[r] = t
}

func (h *health) worked(r resource) {
	h.mu.Lock()
	defer h.mu.Unlock()
	was, troubled := h.troubles[r]
	delete(h.troubles, r)
	switch {
	case was.forbidden:
		h.log.Info("the missing RBAC rule is there now", "resource", string(r))
	case troubled && !h.away():
		h.log.Info("the Kubernetes API is in use again")
	}
}

func (h *health) away() bool {
	for _, t := range h.troubles {
		if !t.forbidden {
			return true
		}
	}
	return false
}

func (h *health) forget(r resource) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.troubles, r)
}

func (h *health) problem(r resource) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.troubles[r].text
}
