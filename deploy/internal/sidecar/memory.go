package sidecar

import (
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/csiward/csiward/deploy/internal/bundle"
)

func quantity(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }

// MemoryShortfall is a config's need of more memory than the sidecar requests.
type MemoryShortfall struct {
	Requested, Needed string
	// Limit is set if the sidecar has one that is below the need too.
	Limit string
}

// CheckMemory compares the sidecar's request with what a config's modules need. Without modules, any figure stands.
func (w *Workload) CheckMemory(b *bundle.Bundle) (s MemoryShortfall, short bool) {
	needed := quantity(b.Memory())
	ifBelowNeed := func(key string) string {
		text := w.container().Text("resources", key, "memory")
		if has, err := resource.ParseQuantity(text); err != nil || has.Cmp(*needed) >= 0 {
			return ""
		}
		return text
	}
	s = MemoryShortfall{Requested: ifBelowNeed("requests"), Needed: needed.String(), Limit: ifBelowNeed("limits")}
	return s, needed.Value() > bundle.BaseMemory && s.Requested+s.Limit != ""
}

// SetMemory changes the request of a sidecar that has one.
func (w *Workload) SetMemory(quantity string) {
	w.container().Get("resources", "requests", "memory").SetText(quantity)
}
