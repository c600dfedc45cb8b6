package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// pageSize keeps each request of a listing short.
	pageSize = 250
	// watchLife is how long the API server is asked to keep a watch. One that
	// lasts much longer has hung, so this bounds how long that goes unnoticed.
	watchLife = time.Minute
)

// follow lists, and then watches until that fails.
func (m *mirror[T]) follow(ctx context.Context) error {
	objects := map[string]*T{}
	var page metav1.ListMeta
	for more := true; more; more = page.Continue != "" {
		token := page.Continue
		if err := m.untilAdmitted(ctx, func() (err error) {
			page, err = m.list(ctx, "", token, objects)
			return err
		}); err != nil {
			return err
		}
	}
	m.replace(objects)
	for version := page.ResourceVersion; ; {
		var began time.Time
		if err := m.untilAdmitted(ctx, func() (err error) {
			began = time.Now()
			version, err = m.watch(ctx, version)
			return err
		}); err != nil {
			return err
		}
		if time.Since(began) < time.Second {
			return fmt.Errorf("the watch of %s was closed at once", m.resource)
		}
	}
}

// list adds one page to objects: of all, or of the one with this name. It names no resource
// version, so that no lagging API server can turn the copy back in time.
func (m *mirror[T]) list(ctx context.Context, name, token string, objects map[string]*T) (page metav1.ListMeta, err error) {
	request, err := m.api.request(http.MethodGet, m.resource)
	if err != nil {
		return page, err
	}
	if name != "" {
		request.Param("fieldSelector", "metadata.name="+name)
	}
	if token != "" {
		request.Param("continue", token)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := request.Param("limit", strconv.Itoa(pageSize)).Stream(ctx)
	if err != nil {
		return page, err
	}
	defer body.Close()
	page, err = readList(json.NewDecoder(body), func(item json.RawMessage) error {
		name, kept, err := m.read(item)
		if kept != nil {
			objects[name] = kept
		}
		return err
	})
	if err != nil {
		return page, fmt.Errorf("reading the list of %s: %w", m.resource, err)
	}
	return page, nil
}

// readList holds one item at a time, so a listing's memory does not depend on its length.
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

// watch applies the changes after version, and returns the version that it
// reached, also with an error. It streams, since rest's own Watch turns a timeout into
// an empty watch and no error.
func (m *mirror[T]) watch(ctx context.Context, version string) (string, error) {
	request, err := m.api.request(http.MethodGet, m.resource)
	if err != nil {
		return version, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	hung := time.AfterFunc(requestTimeout, func() { cancel(errors.New("the API server has gone silent")) })
	defer hung.Stop()
	body, err := request.Param("watch", "true").Param("allowWatchBookmarks", "true").Param("resourceVersion", version).
		Param("timeoutSeconds", strconv.Itoa(int(watchLife.Seconds()))).Stream(ctx)
	if err != nil {
		return version, err
	}
	defer body.Close()
	hung.Reset(watchLife + requestTimeout)
	defer m.openWhenCaughtUp()()
	for decoder := json.NewDecoder(body); ; {
		var c change
		if err = decoder.Decode(&c); errors.Is(err, io.EOF) && ctx.Err() == nil {
			return version, nil
		}
		var next string
		if err == nil {
			next, err = m.apply(c)
		}
		if err != nil {
			return version, fmt.Errorf("watching %s: %w", m.resource, err)
		}
		version = next
	}
}

type change struct {
	Type   watch.EventType `json:"type"`
	Object json.RawMessage `json:"object"`
}

func (m *mirror[T]) apply(c change) (version string, err error) {
	if c.Type == watch.Error {
		var refusal apierrors.StatusError
		if err := json.Unmarshal(c.Object, &refusal.ErrStatus); err != nil {
			return "", err
		}
		return "", &refusal
	}
	var object struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
	}
	if err := json.Unmarshal(c.Object, &object); err != nil || c.Type == watch.Bookmark {
		return object.Metadata.ResourceVersion, err
	}
	name, kept, err := m.read(c.Object)
	if err != nil {
		return "", err
	}
	if c.Type == watch.Deleted {
		kept = nil
	}
	m.put(name, kept)
	return object.Metadata.ResourceVersion, nil
}
