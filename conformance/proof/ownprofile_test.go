//go:build long

package proof

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

func TestAnOwnProfileCuresADriverThatHasNoShippedOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(harness.DriverSpec{Flags: []string{"--name", "block.acme.example"}})
	n.startBroker(enforcing("{profile: auto}"))
	n.connect()
	starts := func(name, message string) bool {
		pod := n.newPod(name, caller.Volume{})
		n.cue(cue.Cue{Method: stage, Fault: cue.Fail, Code: cue.Code(codes.Internal), Message: message, Times: 2})
		return n.mount(pod) == nil
	}
	if starts("generic", "the LUN is warming up") {
		t.Fatal("the fault needs no cure")
	}

	writeProfile := func(name, message string) {
		n.must(os.WriteFile(n.Path("acme.yaml"), fmt.Appendf(nil, "title: Acme Block\ndrivers: [block.acme.example]\nnode:\n"+
			"  - {use: retry, name: %s, settings: {codes: [Internal], message: %s, backoff: 1ms}}\n", name, message), 0o600))
	}
	awaitPolicy := func(name string) {
		n.wait("the policy "+name, func() bool { return strings.Contains(n.command("status"), name) })
	}
	writeProfile("retry-warming", "warming up")
	config, err := os.ReadFile(n.broker.ConfigFile)
	n.must(err)
	n.must(os.WriteFile(n.broker.ConfigFile, append(config, "profiles: [acme.yaml]\n"...), 0o600))
	awaitPolicy("retry-warming")
	if !starts("cured", "the LUN is warming up") || starts("other", "the LUN is moving") {
		t.Fatal("the profile does not cure its fault, and that alone")
	}

	writeProfile("retry-moving", "is moving")
	awaitPolicy("retry-moving")
	if !starts("reloaded", "the LUN is moving") {
		t.Error("the changed profile does not cure its fault")
	}
}
