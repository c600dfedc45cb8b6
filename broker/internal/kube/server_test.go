package kube_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const (
	pvs        = "/api/v1/persistentvolumes"
	podsPath   = "/api/v1/pods"
	eventsPath = "/api/v1/events"
	vas        = "/apis/storage.k8s.io/v1/volumeattachments"
)

// server stands in for the API server. It speaks in Kubernetes' own types, which
// checks the field names of the broker's smaller ones, and it serves only the
// verbs that the documented RBAC grants.
type server struct {
	mu      sync.Mutex
	objects map[string]map[string]json.RawMessage
	// changes are all so far; a resource version is a count of them.
	changes []change
	news    chan struct{}
	events  []corev1.Event
	// refusal, if set, may refuse a request, and ends open watches that it would.
	refusal func(*http.Request) *apierrors.StatusError
	// retryAfter is the header of a refusal.
	retryAfter string
	// frozen holds open watches still, even past their timeout.
	frozen bool
	// cut is how many bytes a list loses at its end.
	cut      int
	requests []string
	notes    notesServer
}

type change struct {
	path   string
	Type   string          `json:"type"`
	Object json.RawMessage `json:"object"`
}

func newServer() *server {
	return &server{
		objects: map[string]map[string]json.RawMessage{pvs: {}, vas: {}, podsPath: {}, eventsPath: {}}, news: make(chan struct{}),
		notes: notesServer{name: notesName, object: &corev1.ConfigMap{}},
	}
}

func (s *server) update(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	close(s.news)
	s.news = make(chan struct{})
}

func (s *server) record(kind string, o metav1.Object) {
	s.update(func() {
		path := pvs
		switch o.(type) {
		case *storagev1.VolumeAttachment:
			path = vas
		case *corev1.Pod:
			path = podsPath
		case *corev1.Event:
			path = eventsPath
		}
		o.SetResourceVersion(strconv.Itoa(len(s.changes) + 1))
		text, _ := json.Marshal(o)
		if s.objects[path][o.GetName()] = text; kind == "DELETED" {
			delete(s.objects[path], o.GetName())
		}
		s.changes = append(s.changes, change{path, kind, text})
	})
}

func (s *server) put(objects ...metav1.Object) {
	for _, o := range objects {
		s.record("MODIFIED", o)
	}
}

// refuse answers err to the requests whose method and URL hold part. nil ends that.
func (s *server) refuse(part string, err *apierrors.StatusError) {
	s.update(func() {
		s.refusal = func(r *http.Request) *apierrors.StatusError {
			if strings.Contains(r.Method+" "+r.URL.String(), part) {
				return err
			}
			return nil
		}
	})
}

func forbidden() *apierrors.StatusError {
	return apierrors.NewForbidden(schema.GroupResource{}, "", nil)
}
func away() *apierrors.StatusError { return apierrors.NewServiceUnavailable("shutting down") }

func (s *server) written() []corev1.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *server) asked(part string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Count(strings.Join(s.requests, "\n"), part)
}

func (s *server) refused(r *http.Request) *metav1.Status {
	if s.refusal == nil || s.refusal(r) == nil {
		return nil
	}
	return statusOf(s.refusal(r))
}

func statusOf(err *apierrors.StatusError) *metav1.Status {
	status := err.ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return &status
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	s.mu.Lock()
	s.requests = append(s.requests, r.Method+" "+r.URL.String())
	status, watch := s.refused(r), r.URL.Query().Get("watch") == "true"
	w.Header().Set("Retry-After", s.retryAfter)
	switch {
	case status != nil || watch:
	case r.Method == http.MethodGet && s.objects[r.URL.Path] != nil:
		s.list(w, r)
	case strings.Contains(r.URL.Path, "/configmaps/") || strings.Contains(r.URL.Path, "/authorization.k8s.io/"):
		if err := s.notes.serve(w, r); err != nil {
			status = statusOf(err)
		}
	default:
		if err := s.writeEvent(r); err != nil {
			status = statusOf(err)
		}
	}
	s.mu.Unlock()
	if status != nil {
		w.WriteHeader(int(status.Code))
		_ = json.NewEncoder(w).Encode(status)
	} else if watch {
		s.watch(w, r)
	}
}

func (s *server) list(w http.ResponseWriter, r *http.Request) {
	var page struct {
		Kind     string            `json:"kind"`
		Metadata metav1.ListMeta   `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}
	page.Metadata.ResourceVersion = strconv.Itoa(len(s.changes))
	limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
	for _, name := range slices.Sorted(maps.Keys(s.objects[r.URL.Path])) {
		if len(page.Items) == limit && limit > 0 {
			page.Metadata.Continue = name
			break
		}
		if only := r.URL.Query().Get("fieldSelector"); name >= r.URL.Query().Get("continue") && (only == "" || only == "spec.nodeName=node-1" || only == "metadata.name="+name) {
			page.Items = append(page.Items, s.objects[r.URL.Path][name])
		}
	}
	text, _ := json.Marshal(page)
	_, _ = w.Write(text[:max(0, len(text)-s.cut)])
}

func (s *server) watch(w http.ResponseWriter, r *http.Request) {
	sent, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
	out, timeout := json.NewEncoder(w), time.After(time.Duration(seconds)*time.Second)
	for {
		s.mu.Lock()
		changes, news, status, frozen := s.changes[sent:], s.news, s.refused(r), s.frozen
		s.mu.Unlock()
		if frozen {
			<-r.Context().Done()
			return
		}
		if status != nil {
			text, _ := json.Marshal(status)
			_ = out.Encode(change{Type: "ERROR", Object: text})
			return
		}
		for _, c := range changes {
			if sent++; c.path == r.URL.Path {
				_ = out.Encode(c)
			}
		}
		_ = out.Encode(change{Type: "BOOKMARK", Object: []byte(`{"metadata":{"resourceVersion":"` + strconv.Itoa(sent) + `"}}`)})
		_ = http.NewResponseController(w).Flush()
		select {
		case <-news:
		case <-timeout:
			return
		case <-r.Context().Done():
			return
		}
	}
}

func (s *server) writeEvent(r *http.Request) *apierrors.StatusError {
	pathOf := func(e corev1.Event) string { return "/api/v1/namespaces/" + e.Namespace + "/events" }
	in := json.NewDecoder(r.Body)
	in.DisallowUnknownFields()
	switch r.Method + " " + r.Header.Get("Content-Type") {
	case "POST application/json":
		var e corev1.Event
		if in.Decode(&e) != nil || r.URL.Path != pathOf(e) {
			return apierrors.NewBadRequest("bad Event")
		}
		if slices.ContainsFunc(s.events, func(other corev1.Event) bool { return other.Name == e.Name }) {
			return apierrors.NewAlreadyExists(schema.GroupResource{}, e.Name)
		}
		s.events = append(s.events, e)
	case "PATCH " + string(types.MergePatchType):
		i := slices.IndexFunc(s.events, func(e corev1.Event) bool { return r.URL.Path == pathOf(e)+"/"+e.Name })
		if i < 0 {
			return apierrors.NewNotFound(schema.GroupResource{}, r.URL.Path)
		}
		if in.Decode(&s.events[i]) != nil {
			return apierrors.NewBadRequest("bad patch")
		}
	default:
		return forbidden()
	}
	return nil
}
