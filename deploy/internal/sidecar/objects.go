package sidecar

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/yamledit"
	"github.com/csiward/csiward/internal/slice"
)

const (
	// ownerKey is the annotation by which an object names its workload's record.
	ownerKey  = "csiward/workload"
	rbacGroup = "rbac.authorization.k8s.io"
)

// Configure returns the ConfigMaps and the RBAC for a config, and gives the
// sidecar a token if it needs one. Only a ClusterRole needs the namespace.
func (w *Workload) Configure(b *bundle.Bundle, namespace string) []*yamledit.Node {
	needed := b.Access.Any() || w.SharesNotes(b) || b.Lists
	switch v := w.spec.Get("volumes").Named(tokenVolume); {
	case v == nil || needed == (v.Get("projected") != nil):
	case needed:
		v.Become(volume(tokenVolume, token))
	default:
		v.Become(volume(tokenVolume, emptyDir))
	}
	objects := []*yamledit.Node{w.configMap(w.record.ID, w.configMapName(), b.Texts, b.Modules)}
	objects = append(objects, w.configureNotes(w.SharesNotes(b))...)
	defer w.save()
	if !b.Access.Any() {
		w.record.RBAC = ""
		return objects
	}
	name := cmp.Or(w.record.RBAC, objectName(w.record.ID+"."+namespace))
	w.record.RBAC = name
	return append(objects, w.grant("ClusterRole", owned(name, name, ""), w.rules(b.Access), namespace)...)
}

func newObject(apiVersion, kind string, metadata *yamledit.Node) *yamledit.Node {
	object := yamledit.Literal("{apiVersion: %s, kind: %s}", apiVersion, kind)
	object.Set("metadata", metadata.Copy())
	return object
}

func (w *Workload) configMap(id, name string, text map[string]string, binary bundle.Files) *yamledit.Node {
	object := newObject("v1", "ConfigMap", owned(id, name, w.Namespace()))
	if len(text) > 0 {
		object.Set("data", yamledit.From(text))
	}
	if len(binary) > 0 {
		object.Set("binaryData", yamledit.From(binary))
	}
	return object
}

// grant returns a Role or a ClusterRole, and its binding to the workload's service account. rules is a list in YAML.
func (w *Workload) grant(kind string, metadata *yamledit.Node, rules, accountNamespace string) []*yamledit.Node {
	role, binding := newObject(rbacGroup+"/v1", kind, metadata), newObject(rbacGroup+"/v1", kind+"Binding", metadata)
	role.Set("rules", yamledit.Literal("%s", rules))
	binding.Set("roleRef", yamledit.Literal("{apiGroup: %s, kind: %s, name: %q}", rbacGroup, kind, metadata.Text("name")))
	subjects := binding.Set("subjects", yamledit.Literal("- {kind: ServiceAccount, name: %q}", w.ServiceAccount()))
	setIfAny(subjects.Children[0], "namespace", accountNamespace)
	return []*yamledit.Node{role, binding}
}

// servesController reports whether the pod gets controller calls. A node's pod does if it has callers besides the registrar.
func (w *Workload) servesController() bool { return !w.IsNode() || len(w.record.Callers) > 1 }

// Lists reports whether the broker may answer an attacher's listings. csiDrivers are those of the input.
func (w *Workload) Lists(b *bundle.Bundle, csiDrivers []*yamledit.Node) bool {
	attaches := slices.ContainsFunc(w.neighbours(), func(c *yamledit.Node) bool { return strings.Contains(c.Text("name")+" "+c.Text("image"), "attacher") })
	return b.Lists && w.servesController() || attaches && b.MayList(slice.Map(csiDrivers, func(d *yamledit.Node) string { return d.Text("metadata", "name") }))
}

func allow(group, resource, verbs string) string {
	return fmt.Sprintf("- {apiGroups: [%q], resources: [%s], verbs: [%s]}\n", group, resource, verbs)
}

// ReadsPods reports whether the broker watches its node's pods, to know them by name.
func (w *Workload) ReadsPods(a bundle.Access) bool {
	return a.Pods || a.Evictions || a.Events && w.Flags().SeesMounts
}

func (w *Workload) rules(a bundle.Access) (granted string) {
	if a.Events {
		granted += allow("", "events", "create, patch")
	}
	if a.FailedMounts {
		granted += allow("", "events", "list, watch")
	}
	// A controller's Event goes on the claim, which only the PV names.
	if a.Volumes || a.Attachments || a.Events && w.servesController() {
		granted += allow("", "persistentvolumes", "list, watch")
	}
	if a.Attachments {
		granted += allow("storage.k8s.io", "volumeattachments", "list, watch")
	}
	if w.ReadsPods(a) {
		granted += allow("", "pods", "list, watch")
	}
	if a.Evictions {
		// The reads tell whether the driver is registered, and which of a pod's claims a mount belongs to.
		granted += allow("", "pods/eviction", "create") + allow("storage.k8s.io", "csinodes", "get") + allow("", "persistentvolumeclaims", "get")
	}
	return granted
}

// owned returns the metadata of an object that belongs to the record with this ID.
func owned(id, name, namespace string) *yamledit.Node {
	metadata := yamledit.Literal("name: %q", name)
	setIfAny(metadata, "namespace", namespace)
	metadata.Set("labels", yamledit.Literal("app.kubernetes.io/name: csiward"))
	annotate(metadata, ownerKey, id)
	return metadata
}

func (w *Workload) configMapName() string { return w.configMaps()[0] }

// IsGenerated reports whether Configure made the object.
func IsGenerated(object *yamledit.Node) bool {
	return object.Get("metadata", "annotations", ownerKey) != nil
}

// Replaces reports whether an object that Configure has made is a new form of an earlier one.
func Replaces(object, earlier *yamledit.Node) bool {
	return object.Text("kind") == earlier.Text("kind") &&
		object.Text("metadata", "annotations", ownerKey) == earlier.Text("metadata", "annotations", ownerKey)
}

// Owns reports whether Configure made the object for this injected workload.
func (w *Workload) Owns(object *yamledit.Node) bool {
	id := object.Text("metadata", "annotations", ownerKey)
	if slices.Contains([]string{"ConfigMap", "Role", "RoleBinding"}, object.Text("kind")) {
		ids := []string{w.record.ID, w.notesID()}
		for i := range bundle.PartMaps {
			ids = append(ids, w.partID(i))
		}
		return slices.Contains(ids, id) && object.Text("metadata", "namespace") == w.Namespace()
	}
	return id != "" && id == w.record.RBAC
}

// DeleteConfigMap returns the command that deletes an injected workload's config and modules.
func (w *Workload) DeleteConfigMap(namespace string) string {
	return deleteCommand(namespace, w.configMaps(), "configmap")
}

// GetWithConfig returns the command that prints an injected workload, its config and its modules.
func (w *Workload) GetWithConfig(namespace string) string {
	workload := shellWord(strings.ToLower(w.object.Text("kind")) + "/" + w.object.Text("metadata", "name"))
	return withObjects("kubectl get -o yaml --ignore-not-found "+workload, namespace, w.configMaps(), "configmap")
}

func deleteCommand(namespace string, names []string, kinds ...string) string {
	return withObjects("kubectl delete --ignore-not-found", namespace, names, kinds...)
}

func withObjects(command, namespace string, names []string, kinds ...string) string {
	for _, kind := range kinds {
		for _, name := range names {
			command += " " + shellWord(kind+"/"+name)
		}
	}
	if namespace != "" {
		command += " --namespace " + shellWord(namespace)
	}
	return command
}

// DeleteRBAC returns the command that deletes its RBAC, or "" if it has none.
// A tool may have renamed it since, which only the objects that it owns show.
func (w *Workload) DeleteRBAC(owned []*yamledit.Node) string {
	if w.record.RBAC == "" {
		return ""
	}
	name := w.record.RBAC
	for _, object := range owned {
		if object.Text("kind") == "ClusterRole" {
			name = object.Text("metadata", "name")
		}
	}
	return deleteCommand("", []string{name}, "clusterrolebinding", "clusterrole")
}

// HostStateDir is the directory that the sidecar leaves on each node, if it has its own.
func (w *Workload) HostStateDir() string {
	return w.spec.Get("volumes").Named(stateVolume).Text("hostPath", "path")
}

var notInName = regexp.MustCompile(`[^\w./:-]`)

// shellWord makes a name safe to paste into a shell. It changes only names that Kubernetes would refuse.
func shellWord(text string) string { return notInName.ReplaceAllString(text, "_") }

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
	sources := slice.Map(names, func(name string) string { return "{" + optionalConfigMap(name) + "}" })
	w.mount(configVolume, "projected: {sources: ["+strings.Join(sources, ", ")+"]}", configDir, readOnly)
}

// PartMaps returns the ConfigMaps with the modules' parts, once MakeRoom has mounted them.
func (w *Workload) PartMaps(b *bundle.Bundle) (objects []*yamledit.Node) {
	for i, parts := range b.Parts {
		objects = append(objects, w.configMap(w.partID(i), w.configMaps()[i+1], nil, parts))
	}
	return objects
}

const (
	// The name is in the environment, so that it applies whatever becomes of the config.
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
	if !wanted {
		w.container().Get("env").RemoveNamed(notesVariable)
		return nil
	}
	name := w.notesName()
	w.addVariable(notesVariable, name)
	rights := fmt.Sprintf(`- {apiGroups: [""], resources: [configmaps], resourceNames: [%q], verbs: [get, patch]}`, name)
	// A subject with no namespace is in that of the binding, wherever a tool puts that.
	rbac := w.grant("Role", owned(w.notesID(), name, w.Namespace()), rights, "")
	return append([]*yamledit.Node{w.configMap(w.notesID(), name, nil, nil)}, rbac...)
}

// HasWrittenNotes reports whether the object is a copy from a cluster, of a ConfigMap that a broker has written to.
func HasWrittenNotes(object *yamledit.Node) bool {
	return object.Get("metadata", "annotations", notesMark) != nil
}

// DeleteNotes returns the command that deletes the notes and the rights to them, or "" if the workload has none.
func (w *Workload) DeleteNotes(namespace string) string {
	if w.container().Get("env").Named(notesVariable) == nil {
		return ""
	}
	return deleteCommand(namespace, []string{w.notesName()}, "rolebinding", "role", "configmap")
}
