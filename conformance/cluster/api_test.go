//go:build cluster

package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// The tests change the cluster with kubectl, as a user does. They read it over HTTP, since
// twenty of them polling with kubectl would take a small machine's every core.

type metadata struct {
	Name, UID, ResourceVersion string
	Generation                 int
	DeletionTimestamp          *time.Time
	Labels                     struct{ Interrupted string }
}

type pod struct {
	Metadata metadata
	Status   struct{ ContainerStatuses, InitContainerStatuses []container }
}

type container struct {
	Name, ContainerID string
	RestartCount      int
	Ready             bool
	State             struct {
		Running    *struct{}
		Terminated struct {
			ExitCode        int
			Reason, Message string
		}
	}
}

func (p pod) container(name string) container {
	for _, c := range slices.Concat(p.Status.ContainerStatuses, p.Status.InitContainerStatuses) {
		if c.Name == name {
			return c
		}
	}
	return container{}
}

func (p pod) ready() bool {
	containers := p.Status.ContainerStatuses
	return p.Metadata.DeletionTimestamp == nil && len(containers) > 0 &&
		!slices.ContainsFunc(containers, func(c container) bool { return !c.Ready })
}

// workload is a DaemonSet or a Deployment.
type workload struct {
	Metadata metadata
	Status   struct{ ObservedGeneration, UpdatedNumberScheduled, UpdatedReplicas int }
}

type event struct {
	Reason, Message, ReportingComponent string
	InvolvedObject                      struct{ Name string }
	Count                               int
}

type csiNode struct {
	Metadata metadata
	Spec     struct {
		Drivers []struct{ Name, NodeID string }
	}
}

// nodeID is empty for a driver that is not registered.
func (n csiNode) nodeID(driver string) string {
	for _, d := range n.Spec.Drivers {
		if d.Name == driver {
			return d.NodeID
		}
	}
	return ""
}

const csiNodes = "/apis/storage.k8s.io/v1/csinodes"

func clusterFile(name string) string { return filepath.Join(os.Getenv("CLUSTER_DIR"), name) }

type api struct {
	transport *http.Transport
	token     string
}

func newAPI() (api, error) {
	if os.Getenv("CLUSTER_API") == "" {
		return api{}, errors.New("these tests need the cluster that `make test-cluster` starts")
	}
	certificate, certErr := os.ReadFile(clusterFile("api.crt"))
	token, tokenErr := os.ReadFile(clusterFile("token"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return api{&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, string(token)}, errors.Join(certErr, tokenErr)
}

func (t *trial) request(path string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, os.Getenv("CLUSTER_API")+path, nil)
	t.must(err)
	request.Header.Set("Authorization", "Bearer "+t.api.token)
	response, err := t.api.transport.RoundTrip(request)
	t.must(err)
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusNotFound {
		t.must(errors.Join(fmt.Errorf("GET %s: %s", path, response.Status), response.Body.Close()))
	}
	return response
}

// get returns the zero value for an object that does not exist.
func get[T any](t *trial, path string) (object T) {
	t.Helper()
	response := t.request(path)
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		t.must(json.NewDecoder(response.Body).Decode(&object))
	}
	return object
}

func list[T any](t *trial, resource string) []T {
	t.Helper()
	return get[struct{ Items []T }](t, "/api/v1/namespaces/"+t.Name+"/"+resource).Items
}

func (t *trial) pod(name string) pod { return get[pod](t, "/api/v1/namespaces/"+t.Name+"/pods/"+name) }

func (t *trial) nodeID() string { return get[csiNode](t, csiNodes+"/node").nodeID(t.Driver()) }

// outage is a time during which the driver was missing from the CSINode.
type outage struct{ from, to time.Time }

// watchRegistration returns a function that gives the outages since. A watch misses none, however short.
func (t *trial) watchRegistration() func() []outage {
	var mu sync.Mutex
	var outages []outage
	var failed error
	since := get[csiNode](t, csiNodes+"/node").Metadata.ResourceVersion
	response := t.request(csiNodes + "?watch=true&resourceVersion=" + since) //nolint:bodyclose // the goroutine closes it
	go func() {
		defer response.Body.Close()
		for stream, registered := json.NewDecoder(response.Body), true; failed == nil; {
			var change struct{ Object csiNode }
			err := stream.Decode(&change)
			mu.Lock()
			switch now := change.Object.nodeID(t.Driver()) != ""; {
			case err != nil:
				failed = fmt.Errorf("watching the CSINode: %w", err)
			case registered && !now:
				registered, outages = false, append(outages, outage{from: time.Now()})
			case !registered && now:
				registered, outages[len(outages)-1].to = true, time.Now()
			}
			mu.Unlock()
		}
	}()
	return func() []outage {
		mu.Lock()
		defer mu.Unlock()
		t.must(failed)
		return slices.Clone(outages)
	}
}
