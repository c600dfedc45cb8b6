package kube

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// isFinalError reports whether writing this Event can never succeed, as when its namespace is gone.
func isFinalError(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		apierrors.HasStatusCause(err, "NamespaceTerminating")
}

// event is a core/v1 Event.
type event struct {
	metav1.TypeMeta
	eventCount
	Metadata       metav1.ObjectMeta `json:"metadata"`
	InvolvedObject reference         `json:"involvedObject"`
	Reason         string            `json:"reason"`
	Type           string            `json:"type"`
	Source         source            `json:"source"`
	// These two repeat Source, for readers of events.k8s.io.
	ReportingComponent string `json:"reportingComponent"`
	ReportingInstance  string `json:"reportingInstance"`
}

type source struct {
	Component string `json:"component"`
	Host      string `json:"host,omitempty"`
}

// write patches the Event, or creates it if it is new or has expired.
func (o *outbox) write(ctx context.Context, t eventKey, s *series, counted eventCount) error {
	if s.created {
		if err := send(ctx, o.cluster.api, http.MethodPatch, s, counted); !apierrors.IsNotFound(err) {
			return err
		}
	}
	e := event{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"}, eventCount: counted,
		Metadata:       metav1.ObjectMeta{Namespace: s.subject.namespace(), Name: s.name},
		InvolvedObject: s.subject, Reason: t.reason, Type: "Normal", Source: source{component, o.cluster.NodeName},
		ReportingComponent: component, ReportingInstance: o.cluster.NodeName,
	}
	if t.warning {
		e.Type = "Warning"
	}
	err := send(ctx, o.cluster.api, http.MethodPost, s, e)
	if apierrors.IsAlreadyExists(err) { // an earlier try's answer was lost
		err = send(ctx, o.cluster.api, http.MethodPatch, s, counted)
	}
	s.created = err == nil
	return err
}

func send[B event | eventCount](ctx context.Context, a *api, verb string, s *series, content B) error {
	body, err := json.Marshal(content)
	if err != nil {
		return err
	}
	request, err := a.request(verb, coreEvents)
	if err != nil {
		return err
	}
	request.SetHeader("Content-Type", "application/json")
	if verb == http.MethodPatch {
		request.Name(s.name).SetHeader("Content-Type", string(types.MergePatchType))
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := request.Namespace(s.subject.namespace()).Body(body).Stream(ctx)
	if err != nil {
		return err
	}
	defer answer.Close()
	_, _ = io.Copy(io.Discard, answer) // the Event is stored; reading on only keeps the connection
	return nil
}
