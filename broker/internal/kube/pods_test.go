package kube_test

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/watch"
	"github.com/csiward/csiward/broker/internal/kube"
)

func clusterAt(t *testing.T, nodeName string, answer http.HandlerFunc) *kube.Cluster {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		answer(w, r)
	}))
	t.Cleanup(api.Close)
	c := kube.New(kube.Config{NodeName: nodeName, Log: slog.New(slog.DiscardHandler), Locate: func() (*rest.Config, error) { return &rest.Config{Host: api.URL}, nil }})
	t.Cleanup(c.Close)
	return c
}

func TestG12APodIsReadWithItsControllerAndNoOtherOwner(t *testing.T) {
	started := time.Unix(1_800_000_000, 0)
	list := func(w http.ResponseWriter, r *http.Request) {
		equal(t, r.URL.Query().Get("fieldSelector"), "spec.nodeName=node-1")
		_ = json.NewEncoder(w).Encode(corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: []corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "web", UID: "uid", DeletionTimestamp: new(metav1.Now()), OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "batch/v1", Kind: "Job", UID: "job", Controller: new(true)}, {APIVersion: "apps/v1", Kind: "ReplicaSet", UID: "set"},
			}},
			Spec: corev1.PodSpec{NodeName: "node-1"}, Status: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: started}},
		}}})
	}
	c := clusterAt(t, "node-1", list)
	pod, err := c.Pod(t.Context(), "uid")
	other, otherErr := c.Pod(t.Context(), "other")
	equal(t, errors.Join(err, otherErr), nil)
	equal(t, []*guard.Pod{pod, other}, []*guard.Pod{{
		Namespace: "team", Name: "web", UID: "uid", Node: "node-1", Phase: "Running", Deleting: true, Started: started, Controller: "batch/Job", ControllerUID: "job",
	}, nil})
	if _, err := clusterAt(t, "", list).Pod(t.Context(), "uid"); err == nil || !strings.Contains(err.Error(), "NODE_NAME") {
		t.Errorf("without a node's name: %v", err)
	}
}

func TestG12AnEvictionNamesTheUIDAndKnowsWhenItDidNotHappen(t *testing.T) {
	budget := apierrors.NewTooManyRequests("not now", 0)
	budget.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}
	for name, c := range map[string]struct {
		answer          *apierrors.StatusError
		budget, refused bool
		words           string
	}{
		"done":      {},
		"budget":    {answer: budget, budget: true},
		"throttled": {answer: apierrors.NewTooManyRequests("slow down", 0), refused: true},
		"no right":  {answer: forbidden(), refused: true, words: "pods/eviction"},
		"unknown":   {answer: away(), words: "shutting down"},
	} {
		t.Run(name, func(t *testing.T) {
			err := clusterAt(t, "node-1", func(w http.ResponseWriter, r *http.Request) {
				var asked policyv1.Eviction
				equal(t, json.NewDecoder(r.Body).Decode(&asked), nil)
				equal(t, r.Method+" "+r.URL.Path, "POST /api/v1/namespaces/team/pods/web/eviction")
				equal(t, string(*asked.DeleteOptions.Preconditions.UID), "uid")
				if c.answer != nil {
					w.WriteHeader(int(c.answer.ErrStatus.Code))
					_ = json.NewEncoder(w).Encode(statusOf(c.answer))
				}
			}).Evict(t.Context(), guard.Pod{Namespace: "team", Name: "web", UID: "uid"})
			equal(t, []bool{err != nil, errors.Is(err, watch.ErrBudget), errors.Is(err, watch.ErrRefused)}, []bool{c.answer != nil, c.budget, c.refused})
			if err != nil && !strings.Contains(err.Error(), c.words) {
				t.Errorf("%q is not in %v", c.words, err)
			}
		})
	}
}

// A driver's upgrade can kill every mount on every node at once, and each then asks for its pod.
func TestG11ManyDeadMountsShareAListingOfPods(t *testing.T) {
	for name, code := range map[string]int{"answered": http.StatusOK, "refused": http.StatusForbidden} {
		var listings atomic.Int32
		c := clusterAt(t, "node-1", func(w http.ResponseWriter, _ *http.Request) {
			listings.Add(1)
			w.WriteHeader(code)
			_ = json.NewEncoder(w).Encode(corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: []corev1.Pod{}})
		})
		began := time.Now()
		for pod := range 100 {
			_, err := c.Pod(t.Context(), strconv.Itoa(pod))
			equal(t, err == nil, code == http.StatusOK)
		}
		if n := listings.Load(); n > 1+int32(time.Since(began)/(5*time.Second)) {
			t.Errorf("%s: %d listings", name, n)
		}
	}
}

func TestG11EvictionsKeepToRetryAfter(t *testing.T) {
	var requests atomic.Int32
	c := clusterAt(t, "node-1", func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Retry-After", "600")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	for range 3 {
		equal(t, errors.Is(c.Evict(t.Context(), guard.Pod{Namespace: "team", Name: "web", UID: "uid"}), watch.ErrRefused), true)
	}
	_, err := c.Pod(t.Context(), "uid")
	equal(t, err != nil, true)
	equal(t, requests.Load(), 1)
}
