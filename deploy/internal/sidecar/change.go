package sidecar

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/wiring"
	"github.com/csiward/csiward/deploy/internal/yamledit"
	"github.com/csiward/csiward/internal/slice"
)

const (
	listenFlag   = "--endpoint="
	instanceFlag = "--csi-address="
	httpFlag     = "--http-endpoint="
	mountsFlag   = "--sees-mounts"
	portName     = "csiward-http"
	// portKey is the pod's annotation that tells Prometheus a port which is not declared.
	portKey = "csiward/http-port"
)

// SetImage changes the sidecar's image.
func (w *Workload) SetImage(image string) { w.container().Set("image", yamledit.String(image)) }

// Image returns the sidecar's image.
func (w *Workload) Image() string { return w.container().Text("image") }

// HostNetwork reports whether the pod shares the node's ports.
func (w *Workload) HostNetwork() bool { return wiring.IsTrue(w.spec.Text("hostNetwork")) }

// SetHTTPPort turns the metrics on, or off with 0. It fails if another
// container names the port, since the driver must not lose it.
func (w *Workload) SetHTTPPort(number int) error {
	c, endpoint := w.container(), ":"+strconv.Itoa(number)
	if user := w.portUser(number); number != 0 && user != "" {
		return fmt.Errorf("container %q uses port %d; choose another with --http-port", user, number)
	}
	switch arg := w.arg(httpFlag); {
	case number == 0:
		c.Get("args").Remove(arg)
	case arg != nil:
		arg.SetText(httpFlag + endpoint)
	default:
		ensureList(c, "args").Append(yamledit.String(httpFlag + endpoint))
	}
	// On the host's network the port is not declared, or the pod could not run on a node where it is taken.
	if number != 0 && !w.HostNetwork() {
		addItem(c, "ports", yamledit.Literal("name: %s", portName)).Set("containerPort", yamledit.From(number))
	} else if c.Get("ports").RemoveNamed(portName); len(c.Items("ports")) == 0 {
		c.Remove(c.Get("ports"))
	}
	w.annotatePort(number)
	return nil
}

func (w *Workload) annotatePort(number int) {
	pod := w.podMetadata()
	if number == 0 || !w.HostNetwork() {
		unannotate(pod, portKey, w.record.EmptyPodAnnotations)
		return
	}
	// Kubernetes refuses a template without metadata, since no selector could match it.
	if !pod.Is(yamledit.Mapping) {
		return
	}
	if was := emptySpelling(pod); was != nil {
		w.record.EmptyPodAnnotations = was
		w.save()
	}
	annotate(pod, portKey, strconv.Itoa(number))
}

func (w *Workload) portUser(number int) (name string) {
	named := regexp.MustCompile(`(^|[:= ])` + strconv.Itoa(number) + `($|[\s/])`)
	for _, c := range w.containers() {
		c.Scalars(func(n *yamledit.Node) {
			if c.Text("name") != containerName && !strings.HasPrefix(n.Key, "runAs") && named.MatchString(n.Value) {
				name = c.Text("name")
			}
		})
	}
	return name
}

func ensureList(n *yamledit.Node, key string) *yamledit.Node {
	if present := n.Get(key); present.Is(yamledit.List) {
		return present
	}
	return n.Set(key, &yamledit.Node{Kind: yamledit.List})
}

// addItem adds an item to the list at key, unless that has one of the same name. It returns the one in the list.
func addItem(n *yamledit.Node, key string, item *yamledit.Node) *yamledit.Node {
	list := ensureList(n, key)
	if present := list.Named(item.Text("name")); present != nil {
		return present
	}
	list.Append(item)
	return item
}

func setIfAny(n *yamledit.Node, key, text string) {
	if text != "" {
		n.Set(key, yamledit.String(text))
	}
}

func (w *Workload) arg(prefix string) *yamledit.Node {
	return slice.Find(w.container().Items("args"), func(arg *yamledit.Node) bool { return strings.HasPrefix(arg.Value, prefix) })
}

// Flags are those that the sidecar has now.
func (w *Workload) Flags() broker.Flags {
	value := func(flag string) string {
		return strings.TrimPrefix(strings.TrimPrefix(w.arg(flag).Text(), flag), "unix://")
	}
	return broker.Flags{
		Endpoint: value(listenFlag), CSIAddress: value(instanceFlag), HTTPEndpoint: value(httpFlag), SeesMounts: w.arg(mountsFlag) != nil,
		StateDir: w.container().Get("env").Named(stateVariable).Text("value"),
	}
}

const dockerConfigDir = "/etc/csiward-pull-secret"

// PullSecret names the Secret that the broker has credentials from, if any.
func (w *Workload) PullSecret() string {
	return w.spec.Get("volumes").Named(pullVolume).Text("secret", "secretName")
}

// SetPullSecret gives the broker the credentials in a Secret of either type that imagePullSecrets takes.
func (w *Workload) SetPullSecret(name string) {
	// The Secret is optional, since its loss must not keep the driver's pod from starting.
	w.mount(pullVolume, fmt.Sprintf("secret: {secretName: %q, optional: true}", name), dockerConfigDir, readOnly)
	w.addVariable("DOCKER_CONFIG", dockerConfigDir)
}

// addVariable leaves one that the sidecar has as it is.
func (w *Workload) addVariable(name, value string) {
	addItem(w.container(), "env", yamledit.Literal("{name: %s, value: %q}", name, value))
}

// The runtime cannot make its usual /dev/termination-log in a read-only /dev, and would not start the container.
const terminationKey, terminationLog = "terminationMessagePath", "/termination-log"

// SetDevices gives the broker the node's /dev, or takes it away, and reports whether that is a change.
func (w *Workload) SetDevices(wanted bool) (changed bool) {
	volumes, mounts := w.spec.Get("volumes"), w.container().Get("volumeMounts")
	switch present := volumes.Named(devVolume); {
	case wanted == (present != nil):
		return false
	case wanted:
		w.mount(devVolume, "hostPath: {path: /dev, type: Directory}", "/dev", readOnly)
		w.container().Set(terminationKey, yamledit.String(terminationLog))
	default:
		volumes.Remove(present)
		mounts.RemoveNamed(devVolume)
		w.container().Remove(w.container().Get(terminationKey))
	}
	return true
}

func quantity(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }

// FitMemory raises the sidecar's request to what a config's modules need, unless that alone would restart the
// driver's pods: a new config is meant to reach running brokers. It returns a note for the user, or "".
func (w *Workload) FitMemory(b *bundle.Bundle) (note string) {
	needed := quantity(b.Memory())
	below := func(key string) (text string, short bool) {
		text = w.container().Text("resources", key, "memory")
		has, err := resource.ParseQuantity(text)
		return text, err == nil && has.Cmp(*needed) < 0
	}
	limit, limitShort := below("limits")
	request, requestShort := below("requests")
	switch {
	case needed.Value() <= bundle.BaseMemory || !limitShort && !requestShort:
		return "" // Without modules, any figure stands.
	case limitShort:
		return fmt.Sprintf("warning: %s: with this config the broker needs about %s of memory, and its limit is %s; raise the limit and the request", w, needed, limit)
	case w.Restarts():
		w.container().Get("resources", "requests", "memory").SetText(needed.String())
		return fmt.Sprintf("%s: the sidecar's memory request is raised from %s to %s, for the config's modules", w, request, needed)
	}
	return fmt.Sprintf("warning: %s: with this config the broker needs about %s of memory, and requests %s; raise that when it suits you, as it would restart the driver's pods",
		w, needed, request)
}
