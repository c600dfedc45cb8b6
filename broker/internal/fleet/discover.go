package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csiward/csiward/broker/internal/kube/object"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/internal/page"
	"github.com/csiward/csiward/internal/slice"
)

const programName = "csiward"

// workload is a DaemonSet, Deployment or StatefulSet whose pods have a broker.
type workload struct {
	object.Workload
	injected injection
	brokers  []*Broker
	// drivers is empty until a broker has named them.
	drivers []string
}

// injection is empty for a workload that inject did not make.
type injection struct {
	Role, Socket, Front string
	Callers             []string
}

// Broker is one pod of a workload.
type Broker struct {
	Namespace string `json:"namespace"`
	// Workload is written as kubectl takes it, such as daemonset/disk-node.
	Workload string `json:"workload"`
	Pod      string `json:"pod"`
	Node     string `json:"node"`
	Role     Role   `json:"role"`

	workload *workload
	pod      object.Pod
	// program and flags run a command of csiward in the container.
	container, program string
	flags              []string
	// down says why no command can run in it.
	down string
}

func (b *Broker) String() string { return b.Namespace + "/" + b.Pod + page.Prefixed(" on ", b.Node) }

// Role is the side of a driver that a broker stands before.
type Role string

// The roles.
const (
	NodeRole       Role = "node"
	ControllerRole Role = "controller"
)

// discover finds the brokers by way of their workloads. No label marks a broker's pod,
// since adding one would restart the driver, and a large cluster has too many pods to read them all.
func (f Fleet) discover(ctx context.Context, namespace string) ([]*workload, error) {
	all, err := list[object.Workload](ctx, f, "daemonsets,deployments,statefulsets", namespace)
	if err != nil && namespace == "" && strings.Contains(err.Error(), "forbidden") {
		return nil, fmt.Errorf("%w; if your rights end at the driver's namespace, give that to --broker-namespace", err)
	}
	if err != nil {
		return nil, err
	}
	var found []*workload
	for _, w := range all {
		if _, has := brokerContainer(w.Spec.Template.Spec); has {
			found = append(found, &workload{Workload: w})
		}
	}
	if len(found) == 0 {
		where := cmp.Or(page.Prefixed("the namespace ", namespace), "any namespace")
		return nil, fmt.Errorf("no DaemonSet, Deployment or StatefulSet in %s has a csiward container; check --context, or add the broker with csiward inject", where)
	}
	errs := make([]error, len(found))
	f.inParallel(len(found), func(i int) { errs[i] = f.findPods(ctx, found[i]) })
	return found, cmp.Or(errs...)
}

func (f Fleet) findPods(ctx context.Context, w *workload) error {
	_ = json.Unmarshal([]byte(w.Metadata.Annotations.Injected), &w.injected) // the chart has none
	selector, err := metav1.LabelSelectorAsSelector(w.Spec.Selector)
	if err != nil {
		return fmt.Errorf("the selector of %s: %w", w.name(), err)
	}
	pods, err := list[object.Pod](ctx, f, "pods", w.Metadata.Namespace, "--selector="+selector.String())
	for _, pod := range pods {
		// An evicted pod stays listed beside the one that replaced it.
		if w.owns(pod) && pod.Status.Phase != "Failed" && pod.Status.Phase != "Succeeded" {
			w.brokers = append(w.brokers, newBroker(w, pod))
		}
	}
	slices.SortFunc(w.brokers, func(a, b *Broker) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Pod, b.Pod)) })
	return err
}

func (w *workload) name() string { return strings.ToLower(w.Kind) + "/" + w.Metadata.Name }

// owns tells apart the pods of workloads whose selectors overlap.
func (w *workload) owns(pod object.Pod) bool {
	for _, owner := range pod.Metadata.OwnerReferences {
		kind, name := owner.Kind, owner.Name
		if i := strings.LastIndex(name, "-"); kind == "ReplicaSet" && i > 0 {
			kind, name = "Deployment", name[:i]
		}
		if kind == w.Kind && name == w.Metadata.Name {
			return true
		}
	}
	return false
}

func (w *workload) role() Role {
	if w.injected.Role == string(NodeRole) || w.injected.Role == "" && w.Kind == "DaemonSet" {
		return NodeRole
	}
	return ControllerRole
}

func brokerContainer(spec object.PodSpec) (object.Container, bool) {
	for _, c := range slices.Concat(spec.Containers, spec.InitContainers) {
		if c.Name == programName || len(c.Command) > 0 && path.Base(c.Command[0]) == programName && slices.Contains(words(c), "serve") {
			return c, true
		}
	}
	return object.Container{}, false
}

func words(c object.Container) []string { return slices.Concat(c.Command, c.Args) }

// flagValue finds a flag on a container's command line, with one dash or two.
func flagValue(c object.Container, name string) string {
	words := words(c)
	for i, word := range words {
		flag, value, joined := strings.Cut(word, "=")
		switch {
		case flag != "-"+name && flag != "--"+name:
		case joined:
			return value
		case i+1 < len(words):
			return words[i+1]
		}
	}
	return ""
}

func newBroker(w *workload, pod object.Pod) *Broker {
	c, has := brokerContainer(pod.Spec)
	b := &Broker{
		Namespace: w.Metadata.Namespace, Workload: w.name(), Pod: pod.Metadata.Name, Node: pod.Spec.NodeName, Role: w.role(),
		workload: w, pod: pod, container: c.Name, program: programName,
	}
	if len(c.Command) > 0 && path.Base(c.Command[0]) == programName {
		b.program = c.Command[0]
	}
	// kubelet expands $(NAME) for the container's own command, but not for an exec.
	if dir := flagValue(c, "state-dir"); dir != "" && !strings.Contains(dir, "$(") {
		b.flags = []string{"--state-dir=" + dir}
	}
	switch {
	case !has:
		b.down = "its pod is older than the injection, and has no broker; replace the pod"
	case b.Node == "":
		b.down = "its pod is not scheduled"
	}
	for _, s := range pod.Statuses() {
		if stopped := cmp.Or(s.State.Waiting, s.State.Terminated); s.Name == c.Name && stopped != nil {
			b.down = "its container is not running: " + stopped.Reason
		}
	}
	return b
}

func (b *Broker) ready() bool {
	return slices.Contains(b.pod.Status.Conditions, struct{ Type, Status string }{"Ready", "True"})
}

// learnDrivers asks a broker of each workload for its drivers' names, which a controller's manifest does not have.
func (f Fleet) learnDrivers(ctx context.Context, workloads []*workload) {
	const tries = 3
	f.inParallel(len(workloads), func(i int) {
		w := workloads[i]
		ready := slice.Filter(w.brokers, (*Broker).ready)
		others := slice.Filter(w.brokers, func(b *Broker) bool { return !b.ready() && b.down == "" })
		for _, b := range slices.Concat(ready, others)[:min(tries, len(ready)+len(others))] {
			status, _ := read[report.Status](ctx, f, b, "status")
			names := slice.Map(status.Drivers, func(d report.Driver) string { return d.Name })
			if len(names) > 0 && !slices.Contains(names, "") {
				w.drivers = names
				return
			}
		}
	})
}

// mayServe is also true while the workload's drivers are unknown: a sick broker must not drop out of a report.
func (w *workload) mayServe(driver string) bool {
	return len(w.drivers) == 0 || slices.Contains(w.drivers, driver)
}

// chosen returns the brokers that the flags choose, for a command that names no pod or claim.
func (f Fleet) chosen(ctx context.Context) ([]*Broker, error) {
	workloads, err := f.discover(ctx, cmp.Or(f.BrokerNamespace, f.Namespace))
	if err != nil {
		return nil, err
	}
	if f.Driver != "" {
		f.learnDrivers(ctx, workloads)
	}
	return f.narrow(workloads)
}

// narrow applies --driver and --node.
func (f Fleet) narrow(workloads []*workload) (brokers []*Broker, err error) {
	var others []string
	for _, w := range workloads {
		if f.Driver == "" || w.mayServe(f.Driver) {
			brokers = append(brokers, w.brokers...)
		} else {
			others = append(others, w.drivers...)
		}
	}
	if slices.Sort(others); len(brokers) == 0 && len(others) > 0 {
		return nil, fmt.Errorf("no broker serves the driver %q; there are brokers for %s", f.Driver, strings.Join(slices.Compact(others), ", "))
	}
	if len(brokers) == 0 {
		return nil, errors.New("the workloads with a csiward container have no pods")
	}
	for _, node := range f.Nodes {
		if !slices.ContainsFunc(brokers, func(b *Broker) bool { return b.Node == node }) {
			return nil, fmt.Errorf("no such broker runs on the node %q; kubectl csiward status -o json lists the nodes", node)
		}
	}
	return slices.DeleteFunc(brokers, func(b *Broker) bool { return len(f.Nodes) > 0 && !slices.Contains(f.Nodes, b.Node) }), nil
}
