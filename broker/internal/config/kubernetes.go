package config

import (
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
)

// Kubernetes says what the broker uses the API server for.
type Kubernetes struct {
	Events, Volumes, Attachments bool
	// Notes names a ConfigMap.
	Notes string
}

func kubernetesKeys(k *Kubernetes) []key {
	return []key{
		declare("events", &k.Events, boolean(), "Each intervention becomes an Event on the pod or the claim."),
		declare("attachments", &k.Attachments, boolean(), "Recorded attachments come from the cluster's VolumeAttachments."),
		declare("volumes", &k.Volumes, boolean(), "Modules can read a PersistentVolume's labels, class and claim, and explain takes its name."),
		declare("notes", &k.Notes, configMapName(), "The ConfigMap, in the pod's namespace, for modules' notes about controller calls. inject makes one itself."),
	}
}

func configMapName() value[string] {
	return value[string]{text().schema, func(n *yamldoc.Node) (string, bool) {
		name, ok := n.Text()
		if ok && (len(validation.IsDNS1123Subdomain(name)) > 0 || name == "true" || name == "false") {
			n.Problem("%s is not a ConfigMap's name; write one such as csiward-notes", yamldoc.Quote(name))
			return "", false
		}
		return name, ok
	}}
}
