package sidecar

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/yamledit"
)

const (
	// ownerKey is the annotation by which an object names its workload's record.
	ownerKey  = "csiward/workload"
	rbacGroup = "rbac.authorization.k8s.io"
)

// Configure returns the ConfigMap and the RBAC for a config, and gives the
// sidecar a token if it needs one. Only RBAC needs the namespace.
func (w *Workload) Configure(b *bundle.Bundle, namespace string) []*yamledit.Node {
	needed := b.Access.Any()
	if v := w.spec.Get("volumes").Named(tokenVolume); v != nil && (v.Get("projected") != nil) != needed {
		v.Become(yamledit.From(token(needed)))
	}
	objects := []*yamledit.Node{yamledit.From(object{
		APIVersion: "v1", Kind: "ConfigMap", Metadata: w.metadata(w.configMapName(), w.Namespace()),
		Data: map[string]string{configFile: b.Config}, BinaryData: b.Modules,
	})}
	if !needed {
		w.record.RBAC = ""
		w.save()
		return objects
	}
	name := cmp.Or(w.record.RBAC, objectName(w.record.ID, namespace))
	w.record.RBAC = name
	w.save()
	return append(objects,
		yamledit.From(object{APIVersion: rbacGroup + "/v1", Kind: "ClusterRole", Metadata: w.metadata(name, ""), Rules: rules(b.Access, w.IsNode())}),
		yamledit.From(object{
			APIVersion: rbacGroup + "/v1", Kind: "ClusterRoleBinding", Metadata: w.metadata(name, ""),
			RoleRef:  reference{APIGroup: rbacGroup, Kind: "ClusterRole", Name: name},
			Subjects: []reference{{Kind: "ServiceAccount", Name: w.ServiceAccount(), Namespace: namespace}},
		}))
}

func rules(a bundle.Access, node bool) (granted []rule) {
	follow := []string{"list", "watch"}
	if a.Events {
		granted = append(granted, rule{[]string{""}, []string{"events"}, []string{"create", "patch"}})
	}
	// A controller's Event goes on the claim, which only the PV names.
	if a.Volumes || a.Attachments || a.Events && !node {
		granted = append(granted, rule{[]string{""}, []string{"persistentvolumes"}, follow})
	}
	if a.Attachments {
		granted = append(granted, rule{[]string{"storage.k8s.io"}, []string{"volumeattachments"}, follow})
	}
	return granted
}

func (w *Workload) metadata(name, namespace string) metadata {
	return metadata{
		Name: name, Namespace: namespace,
		Labels: map[string]string{"app.kubernetes.io/name": "csiward"}, Annotations: map[string]string{ownerKey: w.record.ID},
	}
}

func (w *Workload) configMapName() string {
	return cmp.Or(w.spec.Get("volumes").Named(configVolume).Text("configMap", "name"), w.record.ID)
}

// Owns reports whether Configure made the object for this injected workload.
func (w *Workload) Owns(object *yamledit.Node) bool {
	if object.Text("metadata", "annotations", ownerKey) != w.record.ID {
		return false
	}
	if object.Text("kind") == "ConfigMap" {
		return object.Text("metadata", "namespace") == w.Namespace()
	}
	return w.record.RBAC != "" && strings.Contains(object.Text("metadata", "name"), w.record.RBAC)
}

// DeleteConfigMap returns the command that deletes an injected workload's ConfigMap.
func (w *Workload) DeleteConfigMap(namespace string) string {
	command := "kubectl delete --ignore-not-found " + shellWord("configmap/"+w.configMapName())
	if namespace != "" {
		command += " --namespace " + shellWord(namespace)
	}
	return command
}

// DeleteRBAC returns the command that deletes its RBAC, or "" if it has none.
func (w *Workload) DeleteRBAC() string {
	if w.record.RBAC == "" {
		return ""
	}
	return "kubectl delete --ignore-not-found " + shellWord("clusterrolebinding/"+w.record.RBAC) + " " + shellWord("clusterrole/"+w.record.RBAC)
}

// HostStateDir is the directory that the sidecar leaves on each node, if it has its own.
func (w *Workload) HostStateDir() string {
	return w.spec.Get("volumes").Named(stateVolume).Text("hostPath", "path")
}

var notInName = regexp.MustCompile(`[^\w./:-]`)

// shellWord makes a name safe to paste. No object can have a name that it alters.
func shellWord(text string) string { return notInName.ReplaceAllString(text, "_") }
