package admin

import (
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/state/statedir"
)

// A broker has its lock, but no admin socket, until its modules are loaded.
func TestAStartingBrokerIsAliveButNotReady(t *testing.T) {
	dir := statedir.At(t.TempDir())
	if _, err := Health(t.Context(), dir, false); err == nil {
		t.Error("alive without a broker")
	}
	lock, err := dir.Lock(t.Context(), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	if _, err := Health(t.Context(), dir, false); err != nil {
		t.Errorf("not alive: %v", err)
	}
	if _, err := Health(t.Context(), dir, true); err == nil {
		t.Error("ready before it has started")
	}
	if _, err := Status(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "still loading") {
		t.Errorf("status says %v", err)
	}
}
