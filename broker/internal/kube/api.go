package kube

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/csiward/csiward/internal/wait"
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

// resource is a kind of object, as URLs and RBAC rules name it.
type resource string

const (
	persistentVolumes resource = "persistentvolumes"
	volumeAttachments resource = "volumeattachments"
	coreEvents        resource = "events"
	corePods          resource = "pods"
	podEvictions      resource = "pods/eviction"
	claims            resource = "persistentvolumeclaims"
	csiNodes          resource = "csinodes"
	configMaps        resource = "configmaps"
	rulesReviews      resource = "selfsubjectrulesreviews"
)

func (r resource) prefix() string {
	switch r {
	case volumeAttachments, csiNodes:
		return "/apis/storage.k8s.io/v1"
	case rulesReviews:
		return "/apis/authorization.k8s.io/v1"
	default:
		return "/api/v1"
	}
}

// rule is all that the broker needs of the resource.
func (r resource) rule() string {
	switch r {
	case volumeAttachments:
		return "{apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}"
	case persistentVolumes:
		return "{apiGroups: [''], resources: [persistentvolumes], verbs: [list, watch]}"
	case claims:
		return "{apiGroups: [''], resources: [persistentvolumeclaims], verbs: [get]}"
	case csiNodes:
		return "{apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}"
	case corePods:
		return "{apiGroups: [''], resources: [pods], verbs: [list]}"
	case podEvictions:
		return "{apiGroups: [''], resources: [pods/eviction], verbs: [create]}"
	default:
		return "{apiGroups: [''], resources: [events], verbs: [create, patch]}"
	}
}

// api is a client that is made when it is first needed.
type api struct {
	locate   func() (*rest.Config, error)
	throttle throttle

	mu     sync.Mutex
	client *rest.RESTClient
}

// request begins a request that is tried once: its sender has the back-off.
func (a *api) request(verb string, r resource) (*rest.Request, error) {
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
	return a.client.Verb(verb).AbsPath(r.prefix()).Resource(string(r)).MaxRetries(0), nil
}

func (a *api) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.client != nil && a.client.Client.Transport != http.DefaultTransport {
		utilnet.CloseIdleConnectionsFor(a.client.Client.Transport)
	}
}

// retryDelay returns the next wait of b, with jitter so that a fleet does not
// return to the API server at once.
func retryDelay(b *wait.Backoff, limit time.Duration) time.Duration {
	d := b.Next(time.Second/2, limit)
	return d/2 + rand.N(d/2) //nolint:gosec // for jitter
}
