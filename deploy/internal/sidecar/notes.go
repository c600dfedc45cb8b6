package sidecar

import (
	"strings"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/yamledit"
)

const (
	// The name is in the environment, so that it holds whatever becomes of the config.
	notesVariable = "CSIWARD_NOTES_CONFIGMAP"
	// notesMark is the annotation that a broker puts beside the notes that it writes.
	notesMark = "csiward/notes"
)

// SharesNotes reports whether the workload needs a ConfigMap for the config's notes.
func (w *Workload) SharesNotes(b *bundle.Bundle) bool { return b.Notes && w.servesController() }

func (w *Workload) notesID() string { return objectName(w.record.ID + ".notes") }

func (w *Workload) notesName() string { return w.renamed(w.notesID()) }

// renamed adds the prefix and suffix that a tool has given the config's ConfigMap.
func (w *Workload) renamed(name string) string {
	if prefix, suffix, found := strings.Cut(w.configMapName(), w.record.ID); found {
		return prefix + name + suffix
	}
	return name
}

// configureNotes returns the notes' ConfigMap and the rights to it. The ConfigMap
// has no keys, so applying it again leaves alone those that brokers have written.
func (w *Workload) configureNotes(wanted bool) []*yamledit.Node {
	if env := w.container().Get("env"); !wanted {
		env.Remove(env.Named(notesVariable))
		return nil
	}
	name := w.notesName()
	w.addVariable(notesVariable, name)
	meta := owned(w.notesID(), name, w.Namespace())
	return []*yamledit.Node{
		yamledit.From(object{APIVersion: "v1", Kind: "ConfigMap", Metadata: meta}),
		yamledit.From(object{APIVersion: rbacGroup + "/v1", Kind: "Role", Metadata: meta, Rules: []rule{
			{APIGroups: []string{""}, Resources: []string{"configmaps"}, Names: []string{name}, Verbs: []string{"get", "patch"}},
		}}),
		// A subject with no namespace is in that of the binding, wherever a tool puts that.
		yamledit.From(object{
			APIVersion: rbacGroup + "/v1", Kind: "RoleBinding", Metadata: meta,
			RoleRef: reference{APIGroup: rbacGroup, Kind: "Role", Name: name}, Subjects: []reference{{Kind: "ServiceAccount", Name: w.ServiceAccount()}},
		}),
	}
}

// HoldsNotes reports whether the object is a copy from a cluster, of a ConfigMap that a broker has written to.
func HoldsNotes(object *yamledit.Node) bool {
	return object.Get("metadata", "annotations", notesMark) != nil
}

// DeleteNotes returns the command that deletes the notes and the rights to them, or "" if the workload has none.
func (w *Workload) DeleteNotes(namespace string) string {
	if w.container().Get("env").Named(notesVariable) == nil {
		return ""
	}
	return deleteCommand(namespace, []string{w.notesName()}, "rolebinding", "role", "configmap")
}
