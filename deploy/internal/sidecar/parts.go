package sidecar

import (
	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/yamledit"
)

func (w *Workload) partID(i int) string { return objectName(bundle.PartMap(w.record.ID, i)) }

// configMaps names those of the config's volume: the config's own, and then any for modules' parts.
func (w *Workload) configMaps() (names []string) {
	v := w.spec.Get("volumes").Named(configVolume)
	for _, source := range append([]*yamledit.Node{v}, v.Items("projected", "sources")...) {
		if name := source.Text("configMap", "name"); name != "" {
			names = append(names, name)
		}
	}
	if names == nil {
		return []string{w.record.ID}
	}
	return names
}

// MakeRoom mounts the ConfigMaps for parts where the modules need them. Where they may yet, it does so
// only if the pods restart anyway. It never takes them away, which would be another restart.
func (w *Workload) MakeRoom(b *bundle.Bundle) {
	names := w.configMaps()
	if needed := len(b.Parts) >= len(names); !needed && (len(names) > 1 || len(b.Modules) == 0 || !w.Restarts()) {
		return
	}
	for len(names) <= bundle.PartMaps {
		names = append(names, w.renamed(w.partID(len(names)-1)))
	}
	var sources []projection
	for _, name := range names {
		sources = append(sources, projection{ConfigMap: configMapSource{Name: name, Optional: true}})
	}
	w.mount(volume{Name: configVolume, Projected: projected{sources}}, volumeMount{MountPath: configDir, ReadOnly: true})
}

// PartMaps returns the ConfigMaps with the modules' parts, once MakeRoom has mounted them.
func (w *Workload) PartMaps(b *bundle.Bundle) (objects []*yamledit.Node) {
	for i, parts := range b.Parts {
		objects = append(objects, yamledit.From(object{
			APIVersion: "v1", Kind: "ConfigMap", Metadata: owned(w.partID(i), w.configMaps()[i+1], w.Namespace()), BinaryData: parts,
		}))
	}
	return objects
}
