package kube_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"strconv"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const notesName = "csiward.notes"

// notesServer is the server's one ConfigMap, and the only one that the account has rights to.
type notesServer struct {
	name string
	// object is nil once it is deleted.
	object  *corev1.ConfigMap
	version int
	// aroundPatch, if set, chooses when a patch takes effect, and what is answered.
	aroundPatch func(patch func() *apierrors.StatusError) *apierrors.StatusError
}

// editNotes changes the ConfigMap as an operator would.
func (s *server) editNotes(edit func(*notesServer)) {
	s.update(func() {
		edit(&s.notes)
		s.notes.version++
	})
}

func (n *notesServer) serve(w http.ResponseWriter, r *http.Request) (err *apierrors.StatusError) {
	if r.Method+" "+r.URL.Path == "POST /apis/authorization.k8s.io/v1/selfsubjectrulesreviews" {
		var review authorizationv1.SelfSubjectRulesReview
		if json.NewDecoder(r.Body).Decode(&review) != nil || review.Spec.Namespace == "" {
			return apierrors.NewBadRequest("bad review")
		}
		review.Status.ResourceRules = []authorizationv1.ResourceRule{{Resources: []string{"configmaps"}, ResourceNames: []string{"leader", n.name}}}
		_ = json.NewEncoder(w).Encode(review)
		return nil
	}
	var change corev1.ConfigMap
	switch {
	case !strings.HasSuffix(r.URL.Path, "/configmaps/"+n.name):
		return forbidden()
	case n.object == nil:
		return apierrors.NewNotFound(schema.GroupResource{}, n.name)
	case r.Method == http.MethodGet:
	case r.Header.Get("Content-Type") != string(types.MergePatchType) || json.NewDecoder(r.Body).Decode(&change) != nil:
		return forbidden()
	case n.aroundPatch != nil:
		err = n.aroundPatch(func() *apierrors.StatusError { return n.patch(change) })
	default:
		err = n.patch(change)
	}
	if err == nil {
		answer := *n.object
		if answer.ResourceVersion = strconv.Itoa(n.version); strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") {
			answer.Data, answer.BinaryData = nil, nil
		}
		_ = json.NewEncoder(w).Encode(answer)
	}
	return err
}

func (n *notesServer) patch(change corev1.ConfigMap) *apierrors.StatusError {
	if change.ResourceVersion != "" && change.ResourceVersion != strconv.Itoa(n.version) {
		return apierrors.NewConflict(schema.GroupResource{}, n.name, nil)
	}
	data, size := map[string][]byte{}, 0
	maps.Copy(data, n.object.BinaryData)
	maps.Copy(data, change.BinaryData)
	for _, value := range data {
		size += len(value)
	}
	if size > corev1.MaxSecretSize {
		return apierrors.NewBadRequest("too long")
	}
	n.object = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Annotations: change.Annotations}, BinaryData: data}
	n.version++
	return nil
}
