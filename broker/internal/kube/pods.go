package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/watch"
)

// listingLife is the least time between two listings of the node's pods for one purpose.
const listingLife = guard.EvictionGap

var (
	errThrottled = fmt.Errorf("%w: it has asked for a pause in requests", watch.ErrRefused)
	errNoNode    = errors.New("the broker does not know its node; set NODE_NAME")
)

// podObject is what is read of a core/v1 Pod. The rest of its spec is never kept.
type podObject struct {
	Metadata struct {
		Namespace, Name, UID string
		DeletionTimestamp    *metav1.Time
		OwnerReferences      []metav1.OwnerReference
		Annotations          struct {
			Evict string `json:"csiward/evict"`
		}
	}
	Spec struct {
		NodeName                   string
		Containers, InitContainers []containerSpec
		Volumes                    []podVolumeSpec
	}
	Status struct {
		Phase                                    string
		StartTime                                metav1.Time
		ContainerStatuses, InitContainerStatuses []containerStatus
	}
}

func (o podObject) pod() guard.Pod {
	m := o.Metadata
	p := guard.Pod{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, Node: o.Spec.NodeName,
		Phase: o.Status.Phase, Deleting: m.DeletionTimestamp != nil, Started: o.Status.StartTime.Time,
		Spared: strings.EqualFold(m.Annotations.Evict, "false"), Mounting: o.mounting(), Volumes: o.volumes(),
	}
	for _, owner := range m.OwnerReferences {
		if group, _, _ := strings.Cut(owner.APIVersion, "/"); owner.Controller != nil && *owner.Controller {
			p.Controller, p.ControllerUID = group+"/"+owner.Kind, string(owner.UID)
		}
	}
	return p
}

// nodePods lists the pods of this node, by UID. No API finds a pod by its UID alone.
func (c *Cluster) nodePods(ctx context.Context) (map[string]guard.Pod, error) {
	if c.NodeName == "" {
		return nil, errNoNode
	}
	if c.api.throttle.asked() > 0 {
		return nil, errThrottled
	}
	request, err := c.api.request(http.MethodGet, corePods)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The API server's cache has an index by node, where etcd would be read whole. It may lag,
	// but the eviction names the UID, and the server judges it by the pod as it is.
	body, err := request.Param("fieldSelector", fields.OneTermEqualSelector("spec.nodeName", c.NodeName).String()).Param("resourceVersion", "0").Stream(ctx)
	if err != nil {
		return nil, withRule(corePods, err)
	}
	defer body.Close()
	pods := map[string]guard.Pod{}
	_, err = readList(json.NewDecoder(body), func(item json.RawMessage) error {
		var o podObject
		err := json.Unmarshal(item, &o)
		pods[o.Metadata.UID] = o.pod()
		return err
	})
	return pods, err
}

func withRule(r resource, err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; the service account needs the RBAC rule %s", err, r.rule())
	}
	return err
}

// Pods returns the pods of this node, by UID.
func (c *Cluster) Pods(ctx context.Context) (map[string]guard.Pod, error) {
	l := &c.podsToEvict
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refresh(ctx, c)
	return l.pods, l.err
}

// Registered reads this node's CSINode, where kubelet lists the drivers that it knows.
func (c *Cluster) Registered(ctx context.Context) (bool, error) {
	var node struct {
		Spec struct{ Drivers []struct{ Name string } }
	}
	if c.NodeName == "" {
		return false, errNoNode
	}
	err := c.get(ctx, csiNodes, "", c.NodeName, &node)
	return slices.Contains(node.Spec.Drivers, struct{ Name string }{c.Driver}), err
}

// get reads one object from the API server's cache, and leaves into as it is if there is none.
func (c *Cluster) get(ctx context.Context, r resource, namespace, name string, into any) error {
	if c.api.throttle.asked() > 0 {
		return errThrottled
	}
	request, err := c.api.request(http.MethodGet, r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := request.NamespaceIfScoped(namespace, namespace != "").Name(name).Param("resourceVersion", "0").Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return withRule(r, err)
	}
	body, _ := result.Raw() // its error is the one above
	return json.Unmarshal(body, into)
}

// eviction is a policy/v1 Eviction.
type eviction struct {
	metav1.TypeMeta
	Metadata      metav1.ObjectMeta    `json:"metadata"`
	DeleteOptions metav1.DeleteOptions `json:"deleteOptions"`
}

// Evict goes through the Eviction API, which holds disruption budgets, and names the UID,
// since a StatefulSet's replacement has the same name.
func (c *Cluster) Evict(ctx context.Context, pod guard.Pod) error {
	if c.api.throttle.asked() > 0 {
		return errThrottled
	}
	content, err := json.Marshal(eviction{
		TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"}, Metadata: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(types.UID(pod.UID))}},
	})
	if err != nil {
		return err
	}
	request, err := c.api.request(http.MethodPost, corePods)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = request.Namespace(pod.Namespace).Name(pod.Name).SubResource("eviction").SetHeader("Content-Type", "application/json").Body(content).Do(ctx).Error()
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case apierrors.HasStatusCause(err, "DisruptionBudget"):
		return watch.ErrBudget
	case answered && status.Status().Code < http.StatusInternalServerError:
		return fmt.Errorf("%w: %w", watch.ErrRefused, withRule(podEvictions, err))
	}
	return err
}

// listedPods lets all who ask within listingLife share one listing, or its error.
type listedPods struct {
	mu     sync.Mutex
	pods   map[string]guard.Pod
	err    error
	listed time.Time
}

// refresh lists the pods if that is due. The caller holds mu.
func (l *listedPods) refresh(ctx context.Context, c *Cluster) {
	if time.Since(l.listed) < listingLife {
		return
	}
	if l.pods, l.err = c.nodePods(ctx); ctx.Err() == nil {
		l.listed = time.Now()
	}
}

// podNamed finds the pod for an Event of the watch, where the publish did not name it.
// It returns an incomplete reference if the pod is not known.
func (c *Cluster) podNamed(ctx context.Context, uid string) reference {
	l := &c.podsForEvents
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.pods[uid]; !known {
		first := l.listed.IsZero()
		if l.refresh(ctx, c); first && l.err != nil {
			c.Log.Info("this node's pods cannot be listed, so the Event of a mount goes on its claim or the node", "error", l.err)
		}
	}
	return core("Pod", l.pods[uid].Namespace, l.pods[uid].Name, uid)
}
