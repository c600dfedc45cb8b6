package registry_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/csiward/csiward/broker/internal/registry"
)

// A sidecar has 64Mi, and would be killed at each start for as long as the registry answers like this.
func TestG11AHugeManifestIsNotRead(t *testing.T) {
	var sentMiB atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for mib := make([]byte, 1<<20); strings.Contains(r.URL.Path, "/manifests/") && sentMiB.Load() < 90; sentMiB.Add(1) {
			if _, err := w.Write(mib); err != nil {
				return
			}
		}
	}))
	ref, err := registry.Parse("oci://" + server.Listener.Addr().String() + "/team/policy@sha256:" + strings.Repeat("0", 64))
	if err != nil {
		t.Fatal(err)
	}
	_, err = registry.Pull(t.Context(), ref)
	server.Close()
	// The sockets' buffers take some.
	if err == nil || !strings.Contains(err.Error(), "too large") || sentMiB.Load() > 60 {
		t.Errorf("after %d MiB: %v", sentMiB.Load(), err)
	}
}
