package sidecar

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/wiring"
	"github.com/csiward/csiward/deploy/internal/yamledit"
	"github.com/csiward/csiward/internal/slice"
)

const (
	strategyKey = "updateStrategy"
	onDelete    = "OnDelete"
	// noStrategy is recorded for a workload without the key.
	noStrategy  = "absent"
	profileSign = "its profile says that it uses FUSE"
)

// sharedStorage matches the names of drivers that use /dev and attach, and still serve no disks.
var sharedStorage = regexp.MustCompile(`(?i)fs|s3|oss|blob|bucket|object|rclone|gluster|nas|file|share`)

// FUSESign says why a restart of the pod may end the driver's mounts, or "" if they outlive it. Many FUSE
// drivers show nothing of that in their manifests, since a privileged container has /dev/fuse anyway. So
// a driver that can mount is taken for one, unless its profile or three signs of a disk driver say otherwise.
func (w *Workload) FUSESign(config *bundle.Bundle, csiDrivers []*yamledit.Node) string {
	names := strings.Split(w.HostSocketDir(), "/")
	namesFUSE, mounts := false, false
	w.opened.Get("spec").Scalars(func(n *yamledit.Node) {
		names = append(names, n.Value[strings.LastIndex(n.Value, "=")+1:])
		namesFUSE = namesFUSE || strings.Contains(strings.ToLower(n.Key+n.Value), "fuse")
		mounts = mounts || n.Key == "privileged" && wiring.IsTrue(n.Value) || n.Value == "Bidirectional" || strings.HasSuffix(n.Value, "SYS_ADMIN")
	})
	own := slice.Find(csiDrivers, func(d *yamledit.Node) bool { return slices.Contains(names, d.Text("metadata", "name")) })
	if own == nil && len(csiDrivers) == 1 {
		// nfs.csi.k8s.io has its socket in csi-nfsplugin.
		label, _, _ := strings.Cut(strings.TrimPrefix(csiDrivers[0].Text("metadata", "name"), "csi."), ".")
		if strings.Contains(path.Base(w.HostSocketDir()), label) {
			own = csiDrivers[0]
		}
	}
	switch fuse, known := config.UsesFUSE(append(names, own.Text("metadata", "name"))); {
	case fuse:
		return profileSign
	case namesFUSE:
		return "its manifest names FUSE"
	case known || !mounts || w.servesDisks(own):
		return ""
	case own == nil:
		return "the input has no CSIDriver that could show that it uses none"
	}
	return "nothing shows that it uses none"
}

func (w *Workload) servesDisks(csiDriver *yamledit.Node) bool {
	attach := csiDriver.Text("spec", "attachRequired")
	names := csiDriver.Text("metadata", "name")
	for _, c := range w.neighbours() {
		names += " " + c.Text("name") + " " + path.Base(c.Text("image"))
	}
	hasDev := slices.ContainsFunc(w.spec.Items("volumes"), func(v *yamledit.Node) bool {
		return v.Text("name") != devVolume && path.Clean(v.Text("hostPath", "path")) == "/dev"
	})
	return csiDriver != nil && (attach == "" || wiring.IsTrue(attach)) && hasDev && !sharedStorage.MatchString(names)
}

// OnDelete reports whether a change to the workload leaves its running pods alone.
func (w *Workload) OnDelete() bool { return w.object.Text("spec", strategyKey, "type") == onDelete }

// SetOnDelete changes the update strategy, and records what it was.
func (w *Workload) SetOnDelete() error {
	if w.object.Text("kind") == "Deployment" {
		return errors.New("a Deployment has no OnDelete strategy")
	}
	defer w.save()
	if w.record.Rolls, w.record.Asked = false, false; w.OnDelete() {
		return nil
	}
	spec := w.object.Get("spec")
	strategy := spec.Get(strategyKey)
	switch {
	case strategy == nil:
		w.record.Strategy = new(noStrategy)
	case strategy.IsNull():
		w.record.Strategy = new(strategy.Value)
	default:
		w.record.Strategy = new(strategy.Flow())
	}
	strategy = ensure(spec, strategyKey, yamledit.Mapping)
	strategy.Set("type", yamledit.String(onDelete))
	// Only a StatefulSet is refused for having both. The null also deletes the default that a running one has got.
	if w.object.Text("kind") == "StatefulSet" {
		strategy.Set("rollingUpdate", yamledit.Null("null"))
	}
	return nil
}

// DropRollingUpdate returns the command that a running StatefulSet needs before a server-side
// apply, which cannot delete a default. It is "" for a DaemonSet.
func (w *Workload) DropRollingUpdate(namespace string) string {
	if w.object.Text("kind") != "StatefulSet" {
		return ""
	}
	const command = `kubectl patch --type merge --patch '{"spec":{"updateStrategy":{"type":"OnDelete","rollingUpdate":null}}}'`
	return withObjects(command, namespace, []string{w.object.Text("metadata", "name")}, "statefulset")
}

// Rolls reports whether it has been decided that the workload keeps its own strategy.
func (w *Workload) Rolls() bool { return w.record.Rolls }

// Misjudged reports whether inject by itself let the workload keep its strategy, and a profile now says otherwise.
func (w *Workload) Misjudged(sign string) bool {
	return w.record.Rolls && !w.record.Asked && sign == profileSign
}

// LetRoll gives the workload its own strategy, also for later runs, whose input may show less of the driver.
func (w *Workload) LetRoll(asked bool) {
	w.RestoreStrategy()
	w.record.Rolls, w.record.Asked = true, asked
	w.save()
}

// GotOnDelete reports whether the workload has OnDelete from SetOnDelete, and not of its own.
func (w *Workload) GotOnDelete() bool { return w.record.Strategy != nil && w.OnDelete() }

// RestoreStrategy undoes SetOnDelete, unless the strategy has been changed since.
func (w *Workload) RestoreStrategy() {
	was, spec := w.record.Strategy, w.object.Get("spec")
	if w.record.Strategy = nil; was == nil || !w.OnDelete() {
		return
	}
	strategy := spec.Get(strategyKey)
	if yamledit.SpellsNull(*was) {
		strategy.Become(yamledit.Null(*was))
		return
	}
	file, err := yamledit.Parse([]byte(*was))
	if err != nil || !file.Root.Children[0].Is(yamledit.Mapping) {
		spec.Remove(strategy)
		return
	}
	for _, key := range []string{"type", "rollingUpdate"} {
		if value := file.Root.Children[0].Get(key); value != nil {
			strategy.Set(key, value.Copy())
		} else {
			strategy.Remove(strategy.Get(key))
		}
	}
}

// ReplacePod returns the commands that replace the workload's pod on one node while no volume is in use there.
func (w *Workload) ReplacePod(namespace string) []string {
	pod, selector := "POD", w.object.Get("spec", "selector")
	if labels := selector.Get("matchLabels"); labels != nil && len(labels.Children) > 0 && len(selector.Items("matchExpressions")) == 0 {
		terms := slice.Map(labels.Children, func(label *yamledit.Node) string { return shellWord(label.Key) + "=" + shellWord(label.Value) })
		pod = "--selector " + strings.Join(terms, ",") + " --field-selector spec.nodeName=NODE"
	}
	return []string{"kubectl drain NODE --ignore-daemonsets", withObjects("kubectl delete pod "+pod, namespace, nil), "kubectl uncordon NODE"}
}
