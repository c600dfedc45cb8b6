package deploy

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/sidecar"
	"github.com/csiward/csiward/deploy/internal/wiring"
	"github.com/csiward/csiward/deploy/internal/yamledit"
	"github.com/csiward/csiward/internal/slice"
)

// configure puts a workload's ConfigMaps and RBAC in the stream, in place of earlier ones.
func (r *run) configure(ctx context.Context, w *sidecar.Workload, at listItem, config *bundle.Bundle) error {
	r.used[config] = true
	if err := config.Fits(ctx, w.Flags()); err != nil {
		return err
	}
	if len(config.InImage) > 0 && w.Image() == r.defaultImage() {
		return fmt.Errorf("the config takes %s from the image, and csiward's own has no modules; give yours to --image", config.InImage[0])
	}
	namespace := cmp.Or(w.Namespace(), r.Namespace, r.accountNamespace(w.ServiceAccount()))
	given := config
	config = r.withListing(w, *config, namespace)
	if config.Access.Any() && namespace == "" {
		return errors.New("it names no namespace, which the RBAC for the config's kubernetes options needs; give --namespace")
	}
	if (config.Access.Any() || w.SharesNotes(config)) && w.ServiceAccount() == "default" {
		r.note("warning: %s runs as the default service account, so other pods of its namespace get the broker's RBAC too; give it one of its own", w)
	}
	if config.Access.Evictions {
		r.note("%s: its service account may now list and evict any pod of the cluster, since a policy evicts", w)
	} else if w.ReadsPods(config.Access) {
		r.note("%s: its service account may now read the cluster's pods, so that the broker knows its node's by name", w)
	}

	earlier := r.owned(w)
	deleteRBAC, deleteNotes := w.DeleteRBAC(nodesOf(earlier)), w.DeleteNotes(namespace)
	objects := w.Configure(config, namespace)
	if w.SetDevices(config.Devices) && config.Devices {
		r.note("%s: the sidecar gets the node's /dev, read-only, for diskcheck's deviceKey", w)
	}
	w.MakeRoom(config)
	// The parts come first, so that they are there when a broker sees their list.
	for _, object := range append(w.PartMaps(config), objects...) {
		i := slices.IndexFunc(earlier, func(p listItem) bool { return sidecar.Replaces(object, p.object) })
		if i < 0 {
			at.insertBefore(object)
			continue
		}
		earlier[i].update(object)
		earlier = slices.Delete(earlier, i, i+1)
	}
	for _, p := range earlier {
		p.remove()
	}
	if deleteNotes != "" && !w.SharesNotes(config) {
		r.note("%s no longer needs its notes. kubectl apply deletes nothing, so once its new pods run:", w)
		r.note("  %s", deleteNotes)
	}
	if deleteRBAC != "" && !config.Access.Any() {
		r.note("%s no longer needs its RBAC. kubectl apply deletes nothing, so run:", w)
		r.note("  %s", deleteRBAC)
	}
	r.checkPodInfo(w, config)
	return r.size(w, given)
}

// size fits the sidecar's resources to a config. One that an earlier release injected
// gets its limits, and a port on the host's network, once its pods restart anyway.
func (r *run) size(w *sidecar.Workload, config *bundle.Bundle) error {
	switch note, err := w.FitMemory(config); {
	case err != nil && config == r.configs[w.IsNode()]:
		return err
	case err != nil: // The brokers run this config already.
		r.note("warning: %s: %v", w, err)
	case note != "":
		r.note("%s", note)
	}
	if w.Sized() || !w.Restarts() {
		return nil
	}
	note, err := w.SetLimits(config, slice.Filter(r.ofKind("LimitRange"), func(l *yamledit.Node) bool {
		its, own := cmp.Or(l.Text("metadata", "namespace"), r.Namespace), cmp.Or(w.Namespace(), r.Namespace)
		return its == own || its == "" || own == ""
	}))
	if note != "" {
		r.note("%s", note)
	}
	if err == nil && w.HostNetwork() && w.Flags().HTTPEndpoint == "" {
		err = r.choosePort(w)
	}
	return err
}

func (r *run) owned(w *sidecar.Workload) []listItem {
	return slice.Filter(r.generated, func(p listItem) bool { return w.Owns(p.object) })
}

// accountNamespace finds the namespace in a chart that leaves it off its
// workloads: a binding must still give that of its service account.
func (r *run) accountNamespace(account string) string {
	var found []string
	for _, p := range r.objects {
		for _, subject := range p.object.Items("subjects") {
			if namespace := subject.Text("namespace"); subject.Text("kind") == "ServiceAccount" && subject.Text("name") == account && namespace != "" {
				found = append(found, namespace)
			}
		}
	}
	if found = slices.Compact(found); len(found) != 1 {
		return ""
	}
	return found[0]
}

func (r *run) checkPodInfo(w *sidecar.Workload, config *bundle.Bundle) {
	if len(config.PodPolicies) == 0 || w.ReadsPods(config.Access) && !config.MatchesEphemeral {
		return
	}
	matches := fmt.Sprintf("warning: %s: policy %s matches on pod keys", w, strings.Join(config.PodPolicies, ", "))
	if !w.IsNode() {
		r.note("%s, which only calls from kubelet carry", matches)
		return
	}
	drivers, advice := r.csiDrivers(w.HostSocketDir()), ". With kubernetes: {pods: true} the broker finds them itself"
	if config.MatchesEphemeral {
		advice = ""
	}
	if len(drivers) == 0 {
		r.note("%s, which kubelet sends only if the CSIDriver has podInfoOnMount: true; the input has no CSIDriver, so check that%s", matches, advice)
	}
	for _, driver := range drivers {
		if !wiring.IsTrue(driver.Text("spec", "podInfoOnMount")) {
			r.note("%s, which kubelet will not send: CSIDriver %q lacks podInfoOnMount: true%s", matches, driver.Text("metadata", "name"), advice)
		}
	}
}

// csiDrivers returns the CSIDriver after which the socket's directory is named, or else all.
func (r *run) csiDrivers(socketDir string) []*yamledit.Node {
	all := r.ofKind("CSIDriver")
	for _, driver := range all {
		if slices.Contains(strings.Split(socketDir, "/"), driver.Text("metadata", "name")) {
			return []*yamledit.Node{driver}
		}
	}
	return all
}

// reconfigure gives a workload what its present config needs, since a new broker may need more for it than the last.
func (r *run) reconfigure(ctx context.Context, w *sidecar.Workload, at listItem) error {
	flag := "--" + w.Role() + "-config"
	files := filesOf(nodesOf(r.owned(w)))
	if files[bundle.ConfigKey] == nil {
		r.note("warning: %s: its ConfigMap is not in the input, so the new broker may lack rights that its config needs. Give the config to %s, or inject the output of:", w, flag)
		r.note("  %s", w.GetWithConfig(cmp.Or(w.Namespace(), r.Namespace)))
		return nil
	}
	dir, err := os.MkdirTemp("", "csiward-inject")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	named := strings.NewReplacer(dir+"/", "its ConfigMap's ").Replace
	config, err := bundle.Unpack(ctx, files, dir, w.IsNode())
	if err != nil {
		return fmt.Errorf("its config does not load; give a mended one to %s:\n%s", flag, named(err.Error()))
	}
	for _, warning := range config.Warnings {
		r.note("warning: %s: %s", w, named(warning))
	}
	if err := r.configure(ctx, w, at, config); err != nil {
		return fmt.Errorf("%s", named(err.Error()))
	}
	return nil
}

// filesOf returns what a pod sees of the ConfigMaps among objects.
func filesOf(objects []*yamledit.Node) bundle.Files {
	files := bundle.Files{}
	for _, object := range objects {
		object.Get("data").Scalars(func(n *yamledit.Node) { files[n.Key] = []byte(n.Value) })
		// A damaged module is reported when it is loaded.
		object.Get("binaryData").Scalars(func(n *yamledit.Node) { files[n.Key], _ = base64.StdEncoding.DecodeString(n.Value) })
	}
	return files
}
