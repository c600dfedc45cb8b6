package kube

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csiward/csiward/internal/wait"
)

// maxRetryAfter keeps a wild Retry-After from cutting the broker off for good.
const maxRetryAfter = 10 * time.Minute

// throttle remembers until when the API server has asked to be left alone.
type throttle struct {
	mu    sync.Mutex
	until time.Time
}

func (t *throttle) extend(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if until := time.Now().Add(min(d, maxRetryAfter)); until.After(t.until) {
		t.until = until
	}
}

// asked returns how much longer the API server wants to be left alone.
func (t *throttle) asked() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(time.Until(t.until), 0)
}

// delay returns how long to wait after err: the back-off, or longer if the API server
// said so. Jitter keeps the brokers of a cluster from all returning at once.
func (t *throttle) delay(err error, b *wait.Backoff, limit time.Duration) time.Duration {
	if seconds, given := apierrors.SuggestsClientDelay(err); given {
		t.extend(time.Duration(seconds) * time.Second)
	}
	asked, next := t.asked(), b.Next(time.Second/2, limit)
	return max(next/2+rand.N(next/2), asked+rand.N(asked/4+1)) //nolint:gosec // for jitter
}

// throttledTransport reads Retry-After, which client-go drops from an error that has a Status.
type throttledTransport struct {
	next     http.RoundTripper
	throttle *throttle
}

func (t throttledTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusTooManyRequests {
		return response, err
	}
	value := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseInt(value, 10, 32); err == nil {
		t.throttle.extend(time.Duration(seconds) * time.Second)
	} else if date, err := http.ParseTime(value); err == nil {
		t.throttle.extend(time.Until(date))
	}
	return response, nil
}

// WrappedRoundTripper lets client-go close the idle connections.
func (t throttledTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
