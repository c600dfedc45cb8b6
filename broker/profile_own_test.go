package broker_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/ops/report"
)

func ownProfile(attempts int) string {
	return fmt.Sprintf("title: Test\ndrivers: [test.csi]\nharms: [{use: limits, why: It batches.}]\n"+
		"controller:\n  - use: retry\n    settings:\n      backoff: 1ms\n      attempts: %d\n", attempts)
}

func (r *rig) attempts(c *caller) int32 {
	r.driver.busy.Store(0)
	if code := c.attach("busy"); code != codes.Aborted {
		r.t.Fatalf("got %s", code)
	}
	return r.driver.busy.Load()
}

func TestAnOwnProfileReloadsAndIsSavedWithTheLastGoodConfig(t *testing.T) {
	t.Parallel()
	r := newRig(t, "profiles: [own/test.yaml]\npolicies: [{profile: auto}, {use: limits, settings: {concurrency: 9}}]\n")
	r.write("own/test.yaml", ownProfile(2))
	s, c := r.serve()
	if n := r.attempts(c); n != 2 {
		t.Errorf("the profile's retry made %d attempts", n)
	}
	for _, want := range []string{"Profile: test from " + r.path("own/test.yaml") + ", chosen by the driver's name", "`limits` harms Test. It batches."} {
		if text := s.status().Text(); !strings.Contains(text, want) {
			t.Errorf("status lacks %q:\n%s", want, text)
		}
	}
	text, err := os.ReadFile(r.options.File)
	must(t, err)
	if got, want := s.status().Config.Digest, fmt.Sprintf("%x", sha256.Sum256(append(text, ownProfile(2)...))); got != want {
		t.Errorf("the digest is %s, and that of the config and its profile is %s", got, want)
	}
	diagnosis, err := s.admin.Doctor(t.Context())
	must(t, err)
	if text := diagnosis.SuggestedConfig; !strings.Contains(text, fmt.Sprintf("profiles: [%q]", r.path("own/test.yaml"))) {
		t.Errorf("doctor suggests\n%s", text)
	}

	rejected := func(problem string) {
		t.Helper()
		eventually(t, "the profile is rejected for "+problem, func() bool { return strings.Contains(strings.Join(s.status().Config.Problems, ""), problem) })
	}
	r.write("own/test.yaml", ownProfile(0))
	rejected("test.yaml:8: controller[0].settings.attempts")
	must(t, os.Remove(r.path("own/test.yaml")))
	rejected("no such file")
	if n := r.attempts(c); n != 2 {
		t.Errorf("under a bad file it made %d attempts", n)
	}
	r.write("own/test.yaml", ownProfile(10))
	s.hangUp()
	r.write("own/test.yaml", strings.TrimSuffix(ownProfile(10), "0\n"))
	rejected("cut off in the middle")
	r.write("own/test.yaml", ownProfile(4))
	eventually(t, "the mended profile is read", func() bool { return len(s.status().Config.Problems) == 0 })
	s.hangUp() // returns once a config is saved

	must(t, s.stop())
	must(t, os.Remove(r.path("own/test.yaml")))
	r.options.Policies = []string{"retyr"} // Nor does a bad flag cost the file's policies.
	s, c = r.serve()
	if config, n := s.status().Config, r.attempts(c); config.Source != report.FromLastGood || n != 4 {
		t.Errorf("it made %d attempts under %+v", n, config)
	}
}

func TestInheritedSettingsOutlastAReloadAndFollowTheProfile(t *testing.T) {
	t.Parallel()
	r := newRig(t, "profiles: [test.yaml]\npolicies: [{profile: auto}, {use: retry, settings: {backoff: 2ms}}, {wasm: m.wasm, onError: skip}]\n")
	r.write("test.yaml", ownProfile(5))
	s, c := r.serve()
	if n := r.attempts(c); n != 5 {
		t.Errorf("the config's retry made %d attempts", n)
	}
	r.write("m.wasm", wasmSaying(t, "here"))
	eventually(t, "the module decides", func() bool { return c.hears("here") })
	r.write("test.yaml", ownProfile(3))
	eventually(t, "status shows the new setting", func() bool {
		return strings.Contains(s.status().Text(), "the config has its own, which takes onError: skip, settings: {attempts: 3}, methods: [Controller*")
	})
	if n := r.attempts(c); n != 3 {
		t.Errorf("after the change it made %d attempts", n)
	}
}

func TestReleaseKnowsOnlyThePoliciesInForce(t *testing.T) {
	t.Parallel()
	s, _ := newRig(t, auto).serve()
	_, err := s.admin.Release(t.Context(), "v", "hold")
	must(t, err)
	if _, err := s.admin.Release(t.Context(), "v", "retry-late-device"); err == nil {
		t.Error("a policy of another profile can be released")
	}
}
