package sidecar

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/yamledit"
)

const (
	// ownerKey is the annotation by which an object names its workload's record.
	ownerKey  = "csiward/workload"
	rbacGroup = "rbac.authorization.k8s.io"
)

// Configure returns the ConfigMaps and the RBAC for a config, and gives the
// sidecar a token if it needs one. Only a ClusterRole needs the namespace.
func (w *Workload) Configure(b *bundle.Bundle, namespace string) []*yamledit.Node {
	needed := b.Access.Any() || w.SharesNotes(b) || b.Lists && w.servesController()
	if v := w.spec.Get("volumes").Named(tokenVolume); v != nil && (v.Get("projected") != nil) != needed {
		v.Become(yamledit.From(token(needed)))
	}
	data := map[string]string{configFile: b.Config}
	maps.Copy(data, b.Profiles)
	objects := []*yamledit.Node{yamledit.From(object{
		APIVersion: "v1", Kind: "ConfigMap", Metadata: owned(w.record.ID, w.configMapName(), w.Namespace()),
		Data: data, BinaryData: b.Modules,
	})}
	objects = append(objects, w.configureNotes(w.SharesNotes(b))...)
	if !b.Access.Any() {
		w.record.RBAC = ""
		w.save()
		return objects
	}
	name := cmp.Or(w.record.RBAC, objectName(w.record.ID+"."+namespace))
	w.record.RBAC = name
	w.save()
	return append(objects,
		yamledit.From(object{APIVersion: rbacGroup + "/v1", Kind: "ClusterRole", Metadata: owned(name, name, ""), Rules: rules(b.Access, w.servesController())}),
		yamledit.From(object{
			APIVersion: rbacGroup + "/v1", Kind: "ClusterRoleBinding", Metadata: owned(name, name, ""),
			RoleRef:  reference{APIGroup: rbacGroup, Kind: "ClusterRole", Name: name},
			Subjects: []reference{{Kind: "ServiceAccount", Name: w.ServiceAccount(), Namespace: namespace}},
		}))
}

// servesController reports whether the pod gets controller calls. A node's pod does if it has callers besides the registrar.
func (w *Workload) servesController() bool { return !w.IsNode() || len(w.record.Callers) > 1 }

func allow(group, resource string, verbs ...string) rule {
	return rule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func rules(a bundle.Access, controller bool) (granted []rule) {
	if a.Events {
		granted = append(granted, allow("", "events", "create", "patch"))
	}
	// A controller's Event goes on the claim, which only the PV names.
	if a.Volumes || a.Attachments || a.Events && controller {
		granted = append(granted, allow("", "persistentvolumes", "list", "watch"))
	}
	if a.Attachments {
		granted = append(granted, allow("storage.k8s.io", "volumeattachments", "list", "watch"))
	}
	if a.Pods {
		granted = append(granted, allow("", "pods", "list"))
	}
	if a.Evictions {
		// The reads tell whether the driver is registered, and which of a pod's claims a mount belongs to.
		granted = append(granted, allow("", "pods/eviction", "create"), allow("storage.k8s.io", "csinodes", "get"), allow("", "persistentvolumeclaims", "get"))
	}
	return granted
}

func owned(id, name, namespace string) metadata {
	return metadata{
		Name: name, Namespace: namespace,
		Labels: map[string]string{"app.kubernetes.io/name": "csiward"}, Annotations: map[string]string{ownerKey: id},
	}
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
