package sidecar

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/wiring"
	"github.com/csiward/csiward/deploy/internal/yamledit"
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
	switch declared := c.Get("ports").Named(portName); {
	// On the host's network the port is not declared, or the pod could not run on a node where it is taken.
	case number == 0 || w.HostNetwork():
		if c.Get("ports").Remove(declared); len(c.Items("ports")) == 0 {
			c.Remove(c.Get("ports"))
		}
	case declared != nil:
		declared.Set("containerPort", yamledit.From(number))
	default:
		ensureList(c, "ports").Append(yamledit.From(port{portName, number}))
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

func (w *Workload) arg(prefix string) *yamledit.Node {
	for _, arg := range w.container().Items("args") {
		if strings.HasPrefix(arg.Value, prefix) {
			return arg
		}
	}
	return nil
}

// Flags are those that the sidecar has now.
func (w *Workload) Flags() bundle.Flags {
	value := func(flag string) string {
		return strings.TrimPrefix(strings.TrimPrefix(w.arg(flag).Text(), flag), "unix://")
	}
	return bundle.Flags{
		Listen: value(listenFlag), Instance: value(instanceFlag), HTTPEndpoint: value(httpFlag), SeesMounts: w.arg(mountsFlag) != nil,
		StateDir: w.container().Get("env").Named(stateVariable).Text("value"),
	}
}
