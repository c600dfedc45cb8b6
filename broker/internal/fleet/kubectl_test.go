package fleet

import "testing"

func TestAnErrorLeavesOutKubectlsLog(t *testing.T) {
	const (
		logged  = "E1225 20:09:29.024870    2591 memcache.go:265] no API group list\n"
		refused = "The connection to the server was refused"
	)
	for stderr, want := range map[string]string{
		logged + logged + refused + "\n": refused,
		logged:                           "no API group list",
		"csiward: no broker is running\ncommand terminated with exit code 1\n": "no broker is running",
	} {
		if got := message(stderr); got != want {
			t.Errorf("message(%q) = %q, want %q", stderr, got, want)
		}
	}
}
