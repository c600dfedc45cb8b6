package admin

import (
	"strings"
	"testing"
)

// A broker has its lock, but no admin socket, until it has read its state and its config.
func TestAStartingBrokerIsAliveButNotReady(t *testing.T) {
	client := Client{StateDir: t.TempDir()}
	if _, err := client.Health(t.Context(), false); err == nil {
		t.Error("alive without a broker")
	}
	lock, err := client.dir().Lock(t.Context(), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	if _, err := client.Health(t.Context(), false); err != nil {
		t.Errorf("not alive: %v", err)
	}
	if _, err := client.Health(t.Context(), true); err == nil {
		t.Error("ready before it has started")
	}
	if _, err := client.Status(t.Context()); err == nil || !strings.Contains(err.Error(), "still starting") {
		t.Errorf("status says %v", err)
	}
}
