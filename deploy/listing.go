package deploy

import (
	"cmp"
	"slices"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/sidecar"
	"github.com/csiward/csiward/deploy/internal/yamledit"
	"github.com/csiward/csiward/internal/slice"
)

// withListing returns the config with what this workload needs to list attachments. A shipped profile gets the token
// only once it enforces. That restarts the attacher, which reads the capabilities only when it starts.
func (r *run) withListing(w *sidecar.Workload, config bundle.Bundle, namespace string) *bundle.Bundle {
	switch config.Lists = w.Lists(&config, r.ofKind("CSIDriver")); {
	case !config.Lists || r.watchesEvents(w.ServiceAccount(), namespace):
	case namespace == "":
		r.note("warning: %s names no namespace, so it gets no right to watch Events, by which a lost attachment is repaired as soon as a mount fails; give --namespace", w)
	default:
		r.note("%s: its service account may now read the cluster's Events, so that a lost attachment is repaired as soon as a mount fails", w)
		config.Access.FailedMounts = true
	}
	return &config
}

// watchesEvents reports whether the driver's own RBAC in the input lets the account do that, as a provisioner's does.
func (r *run) watchesEvents(account, namespace string) bool {
	isAccount := func(s *yamledit.Node) bool {
		return s.Text("kind") == "ServiceAccount" && s.Text("name") == account && s.Text("namespace") == cmp.Or(namespace, s.Text("namespace"))
	}
	allows := func(rule *yamledit.Node) bool {
		has := func(key, value string) bool {
			return slices.ContainsFunc(rule.Items(key), func(n *yamledit.Node) bool { return n.Value == value || n.Value == "*" })
		}
		return has("apiGroups", "") && has("resources", "events") && has("verbs", "list") && has("verbs", "watch") && len(rule.Items("resourceNames")) == 0
	}
	return slices.ContainsFunc(r.ofKind("ClusterRoleBinding"), func(binding *yamledit.Node) bool {
		role := slice.Find(r.ofKind("ClusterRole"), func(role *yamledit.Node) bool {
			return role.Text("metadata", "name") == binding.Text("roleRef", "name")
		})
		return !sidecar.IsGenerated(role) && slices.ContainsFunc(binding.Items("subjects"), isAccount) && slices.ContainsFunc(role.Items("rules"), allows)
	})
}
