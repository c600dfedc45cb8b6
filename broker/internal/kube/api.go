package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// requestTimeout bounds every request but a watch, and the opening of that.
const requestTimeout = 20 * time.Second

// Locate returns the API server that KUBECONFIG names, or else the pod's own.
// It tries no default file or address.
func Locate() (*rest.Config, error) {
	kubeconfig := os.Getenv("KUBECONFIG")
	if kubeconfig == "" {
		c, err := rest.InClusterConfig()
		switch {
		case errors.Is(err, rest.ErrNotInCluster):
			return nil, errors.New("the broker is not in a pod; set KUBECONFIG")
		case err != nil:
			return nil, fmt.Errorf("the pod has no service account token; set automountServiceAccountToken: true: %w", err)
		}
		return c, nil
	}
	files, err := (&clientcmd.ClientConfigLoadingRules{Precedence: filepath.SplitList(kubeconfig)}).Load()
	if err != nil {
		return nil, fmt.Errorf("KUBECONFIG: %w", err)
	}
	c, err := clientcmd.NewNonInteractiveClientConfig(*files, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, fmt.Errorf("KUBECONFIG is %q, which is missing or has no current context", kubeconfig)
	case err != nil:
		return nil, fmt.Errorf("KUBECONFIG: %w", err)
	}
	return c, nil
}

// ownNamespace is that of KUBECONFIG's context, or else the pod's.
func ownNamespace() string {
	rules := &clientcmd.ClientConfigLoadingRules{Precedence: filepath.SplitList(os.Getenv("KUBECONFIG"))}
	namespace, _, _ := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).Namespace() // Locate reports the error
	return cmp.Or(namespace, metav1.NamespaceDefault)
}

// resource is a kind of object, as URLs and RBAC rules name it, with all the verbs that the broker needs for it.
type resource struct{ group, name, verbs string }

var (
	persistentVolumes = resource{"", "persistentvolumes", "list, watch"}
	volumeAttachments = resource{"storage.k8s.io", "volumeattachments", "list, watch"}
	coreEvents        = resource{"", "events", "create, patch"}
	watchedEvents     = resource{"", "events", "list, watch"}
	corePods          = resource{"", "pods", "list, watch"}
	podEvictions      = resource{"", "pods/eviction", "create"}
	claims            = resource{"", "persistentvolumeclaims", "get"}
	csiNodes          = resource{"storage.k8s.io", "csinodes", "get"}
	configMaps        = resource{"", "configmaps", "get, patch"}
	rulesReviews      = resource{"authorization.k8s.io", "selfsubjectrulesreviews", "create"}
)

func (r resource) String() string { return r.name }

func (r resource) rule() string {
	return fmt.Sprintf("{apiGroups: [%s], resources: [%s], verbs: [%s]}", cmp.Or(r.group, "''"), r.name, r.verbs)
}

func (r resource) lacked() string { return "the service account lacks the RBAC rule " + r.rule() }

// api is a client that is made when it is first needed.
type api struct {
	locate   func() (*rest.Config, error)
	throttle throttle

	mu     sync.Mutex
	client *rest.RESTClient
}

func (a *api) connect() (*rest.RESTClient, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.client == nil {
		c, err := a.locate()
		if err != nil {
			return nil, err
		}
		// Objects are read as JSON into the few fields that are used, so the
		// scheme needs only Status, for errors.
		scheme := runtime.NewScheme()
		metav1.AddToGroupVersion(scheme, metav1.Unversioned)
		c.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		c.ContentType, c.UserAgent, c.QPS, c.WarningHandlerWithContext = runtime.ContentTypeJSON, component, -1, rest.NoWarnings{}
		c.Wrap(func(next http.RoundTripper) http.RoundTripper { return throttledTransport{next, &a.throttle} })
		if a.client, err = rest.UnversionedRESTClientFor(c); err != nil {
			return nil, err
		}
	}
	return a.client, nil
}

func (a *api) connected() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.client != nil
}

// request is one request to the API server. It is tried once: its sender has the back-off.
type request struct {
	// verb defaults to GET, and accept to JSON.
	verb, accept    string
	resource        resource
	namespace, name string
	// query has the parameters. An empty one is left out.
	query map[string]string
	// content is sent as JSON. For a PATCH it is a merge patch.
	content any
}

// open returns the answer's body. It streams, since rest's own Watch turns a timeout into an empty watch and no error.
func (a *api) open(ctx context.Context, r request) (io.ReadCloser, error) {
	client, err := a.connect()
	if err != nil {
		return nil, err
	}
	prefix := "/api/v1"
	if r.resource.group != "" {
		prefix = "/apis/" + r.resource.group + "/v1"
	}
	name, subresource, _ := strings.Cut(r.resource.name, "/")
	out := client.Verb(cmp.Or(r.verb, http.MethodGet)).MaxRetries(0).AbsPath(prefix).
		NamespaceIfScoped(r.namespace, r.namespace != "").Resource(name).SubResource(subresource)
	if r.name != "" {
		out.Name(r.name)
	}
	if r.accept != "" {
		out.SetHeader("Accept", r.accept)
	}
	for key, value := range r.query {
		if value != "" {
			out.Param(key, value)
		}
	}
	if r.content != nil {
		body, err := json.Marshal(r.content)
		if err != nil {
			return nil, err
		}
		if out.Body(body).SetHeader("Content-Type", runtime.ContentTypeJSON); r.verb == http.MethodPatch {
			out.SetHeader("Content-Type", string(types.MergePatchType))
		}
	}
	return out.Stream(ctx)
}

// send returns the whole answer.
func (a *api) send(ctx context.Context, r request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := a.open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// ask is send for a caller that cannot wait. It fails at once while the API server wants to be left alone.
func (a *api) ask(ctx context.Context, r request) ([]byte, error) {
	if a.throttle.asked() > 0 {
		return nil, errThrottled
	}
	return a.send(ctx, r)
}

// list hands each item of one page to each.
func (a *api) list(ctx context.Context, r resource, query map[string]string, each func(json.RawMessage) error) (page metav1.ListMeta, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := a.open(ctx, request{resource: r, query: query})
	if err != nil {
		return page, err
	}
	defer body.Close()
	if page, err = readList(json.NewDecoder(body), each); err != nil {
		return page, fmt.Errorf("reading the list of %s: %w", r, err)
	}
	return page, nil
}

// readList has one item at a time, so a listing's memory does not depend on its length.
func readList(in *json.Decoder, each func(json.RawMessage) error) (page metav1.ListMeta, err error) {
	var key json.Token
	for _, err = in.Token(); err == nil && in.More(); {
		switch key, err = in.Token(); key {
		case "metadata":
			err = in.Decode(&page)
		case "items":
			err = readItems(in, each)
		default:
			err = cmp.Or(err, in.Decode(new(json.RawMessage)))
		}
	}
	if err == nil {
		_, err = in.Token() // the closing brace, without which the list was cut short
	}
	if err == nil && page.ResourceVersion == "" {
		err = errors.New("the answer is not a Kubernetes list")
	}
	return page, err
}

func readItems(in *json.Decoder, each func(json.RawMessage) error) error {
	if open, err := in.Token(); err != nil || open == nil {
		return err
	}
	for item := json.RawMessage(nil); in.More(); {
		if err := in.Decode(&item); err != nil {
			return err
		}
		if err := each(item); err != nil {
			return err
		}
	}
	_, err := in.Token()
	return err
}

func (a *api) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.client != nil && a.client.Client.Transport != http.DefaultTransport {
		utilnet.CloseIdleConnectionsFor(a.client.Client.Transport)
	}
}
