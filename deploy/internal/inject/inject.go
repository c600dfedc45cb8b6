// Package inject adds the sidecar to the workloads of a stream of manifests, or takes it out.
package inject

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/sidecar"
	"github.com/csiward/csiward/deploy/internal/wiring"
	"github.com/csiward/csiward/deploy/internal/yamledit"
)

const defaultHTTPPort = 9810

var imageForm = regexp.MustCompile(`^[A-Za-z0-9\[][\w.:/@\[\]-]*$`)

// Options are those of deploy.Inject.
type Options struct {
	NodeConfig, ControllerConfig string
	Image, DefaultImage          string
	HTTPPort                     *int
	Namespace, PullSecret        string
	DriverContainers             []string
	Strict, Remove               bool
}

func (o Options) check() error {
	switch {
	case o.Remove && (o.NodeConfig+o.ControllerConfig+o.Image+o.PullSecret != "" || o.HTTPPort != nil || len(o.DriverContainers) > 0):
		return errors.New("--remove takes the sidecar out, so it goes with no config, --image, --pull-secret, --driver-container or --http-port")
	case !o.Remove && !imageForm.MatchString(cmp.Or(o.Image, o.DefaultImage)):
		return fmt.Errorf("--image %q is not an image's name; write one such as registry.example/csiward:1.0", o.Image)
	case o.HTTPPort != nil && (*o.HTTPPort < 0 || *o.HTTPPort > 65535):
		return fmt.Errorf("--http-port is %d; give a port up to 65535, or 0 for no HTTP", *o.HTTPPort)
	case o.PullSecret != "" && len(validation.IsDNS1123Subdomain(o.PullSecret)) > 0:
		return fmt.Errorf("--pull-secret %q is not a Secret's name; use lower-case letters, digits, dots and dashes", o.PullSecret)
	case o.Namespace != "" && len(validation.IsDNS1123Label(o.Namespace)) > 0:
		return fmt.Errorf("--namespace %q is not a namespace's name; use lower-case letters, digits and dashes", o.Namespace)
	}
	return nil
}

// run is one pass over one stream.
type run struct {
	Options
	objects []listItem
	// generated are the ConfigMaps and RBAC objects that an earlier run added.
	generated []listItem
	// configs has the files that were given, by whether they are for nodes.
	configs map[bool]*bundle.Bundle
	used    map[*bundle.Bundle]bool
	// found counts the workloads that have, had or were refused the sidecar.
	found int
	// added is set once a workload has got the sidecar.
	added bool
	// containersFound has those of DriverContainers that some workload has.
	containersFound map[string]bool
	// refusals are the notes that Strict makes an error.
	notes, refusals []string
}

// Run returns the changed manifests, and lines for the user.
func Run(ctx context.Context, manifests []byte, o Options) (out []byte, notes []string, err error) {
	file, err := yamledit.Parse(manifests)
	if err != nil {
		return nil, nil, fmt.Errorf("the input cannot be read as YAML or JSON: %w", err)
	}
	if err := checkDocuments(file.Root); err != nil {
		return nil, nil, err
	}
	if o, err = withFunctionConfig(o, file.Root); err == nil {
		err = o.check()
	}
	if err != nil {
		return nil, nil, err
	}
	r := &run{Options: o, objects: objectsOf(file.Root), configs: map[bool]*bundle.Bundle{}, used: map[*bundle.Bundle]bool{}, containersFound: map[string]bool{}}
	r.generated = slices.DeleteFunc(slices.Clone(r.objects), func(p listItem) bool { return !sidecar.IsGenerated(p.object) })
	if err := r.loadConfigs(ctx); err != nil {
		return nil, nil, err
	}
	for _, p := range r.objects {
		if err := r.visit(ctx, p); err != nil {
			return nil, nil, err
		}
	}
	r.summarize()
	if err := r.verdict(); err != nil {
		return nil, nil, err
	}
	out, err = file.Bytes()
	return out, r.notes, err
}

// checkDocuments refuses input that holds no manifests, as when an earlier command in a pipe has failed.
func checkDocuments(documents *yamledit.Node) error {
	if !slices.ContainsFunc(documents.Children, func(d *yamledit.Node) bool { return d.Text("kind") != "" }) {
		return errors.New("the input has no Kubernetes object; give the driver's manifests on standard input")
	}
	return nil
}

func (r *run) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *run) configFile(node bool) string {
	if node {
		return r.NodeConfig
	}
	return r.ControllerConfig
}

func (r *run) loadConfigs(ctx context.Context) (err error) {
	for _, node := range []bool{true, false} {
		if r.configFile(node) == "" {
			continue
		}
		if r.configs[node], err = bundle.Load(ctx, r.configFile(node), node); err != nil {
			return err
		}
		for _, warning := range r.configs[node].Warnings {
			r.note("warning: %s", warning)
		}
	}
	return nil
}

func (r *run) visit(ctx context.Context, p listItem) error {
	if !sidecar.IsWorkload(p.object) {
		return nil
	}
	w, err := sidecar.Open(p.object)
	for _, name := range r.DriverContainers {
		r.containersFound[name] = r.containersFound[name] || w.HasContainer(name)
	}
	switch {
	case err != nil:
	case r.Remove:
		r.remove(w)
	case w.Injected() && !w.HasSidecar():
		err = errors.New("its sidecar is gone, though its annotation records one; run inject --remove first")
	case w.Injected():
		err = r.again(ctx, w, p)
	default:
		err = r.add(ctx, w, p)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", w, err)
	}
	return nil
}

func (r *run) add(ctx context.Context, w *sidecar.Workload, p listItem) error {
	warnings, unsure := w.Add(cmp.Or(r.Image, r.DefaultImage), r.DriverContainers)
	if errors.Is(unsure, wiring.ErrNoDriver) {
		return nil
	}
	r.found++
	if unsure != nil {
		r.refuse("%s is left unchanged: %v", w, unsure)
		return nil
	}
	r.added = true
	role := "controller"
	if w.IsNode() {
		role = "node"
	}
	r.note("%s has the sidecar, as a %s", w, role)
	for _, warning := range warnings {
		r.note("warning: %s: %s", w, warning)
	}
	switch {
	case r.HTTPPort != nil:
	case w.HostNetwork():
		r.note("warning: %s has no metrics, since it uses the host's network; give --http-port a port that is free on the nodes", w)
	default:
		if err := w.SetHTTPPort(defaultHTTPPort); err != nil {
			r.note("warning: %s has no metrics: %v", w, err)
		}
	}
	return r.change(ctx, w, p, cmp.Or(r.configs[w.IsNode()], bundle.Default()))
}

// change touches only what an option names. The config may be nil.
func (r *run) change(ctx context.Context, w *sidecar.Workload, p listItem, config *bundle.Bundle) error {
	if r.Image != "" {
		w.SetImage(r.Image)
	}
	// An earlier release mounted one key of the Secret. Its broker reads no other, so that changes only with these options.
	if secret := cmp.Or(r.PullSecret, w.PullSecret()); secret != "" && r.PullSecret+r.Image != "" {
		w.SetPullSecret(secret)
	}
	if r.HTTPPort != nil {
		if err := w.SetHTTPPort(*r.HTTPPort); err != nil {
			return err
		}
	}
	switch {
	case config != nil:
		return r.configure(ctx, w, p, config)
	case r.Image != "":
		return r.reconfigure(ctx, w, p)
	}
	return nil
}

func (r *run) remove(w *sidecar.Workload) {
	if !w.Injected() {
		if w.HasSidecar() {
			r.found++
			r.refuse("%s is left unchanged: it has a container named csiward, but not the annotation in which inject records its changes", w)
		}
		return
	}
	r.found++
	owned := r.owned(w)
	for _, p := range owned {
		p.remove()
	}
	r.note("%s is restored. kubectl apply deletes nothing, so once its new pods run:", w)
	namespace := cmp.Or(w.Namespace(), r.Namespace)
	for _, command := range []string{w.DeleteConfigMap(namespace), w.DeleteNotes(namespace), w.DeleteRBAC(nodesOf(owned))} {
		if command != "" {
			r.note("  %s", command)
		}
	}
	if dir := w.HostStateDir(); dir != "" {
		r.note("  # %q stays on each node, and can then be deleted", dir)
	}
	w.Remove()
}

func (r *run) summarize() {
	switch {
	case r.found == 0 && r.Remove:
		r.refuse("no workload has the sidecar, so nothing has changed")
	case r.found == 0:
		r.refuse("no DaemonSet, Deployment or StatefulSet has a CSI driver, so nothing has changed")
	case r.added && r.Image == "":
		r.note("warning: the image %s names no registry, so only nodes that have it loaded can run it. On any other the broker "+
			"does not start, and the driver gets no calls and is deregistered; give --image", r.DefaultImage)
	}
	if b := r.configs[true]; b != nil && !r.used[b] {
		r.note("warning: --node-config is not used: no workload with a registrar has the sidecar")
	}
	if b := r.configs[false]; b != nil && !r.used[b] {
		r.note("warning: --controller-config is not used: no workload without a registrar has the sidecar")
	}
}
