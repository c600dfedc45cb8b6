//go:build long

package proof

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/harness"
)

func TestThreadsSuitThePoliciesUnlessTheUserHasChosen(t *testing.T) {
	wasm := build(t, ".", "./testdata/referee", []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared", "-trimpath")
	runtime.SetDefaultGOMAXPROCS()
	for variable, want := range map[string]struct{ plain, withWasm int }{"": {1, min(runtime.GOMAXPROCS(0), 4)}, "3": {3, 3}} {
		t.Run("GOMAXPROCS="+variable, func(t *testing.T) {
			t.Setenv("GOMAXPROCS", variable)
			n := newNode(t)
			n.startDriver(harness.DriverSpec{})
			expect := func(policy string, threads int) {
				t.Helper()
				var metrics string
				n.wait("the policy "+policy, func() bool {
					metrics, _ = n.broker.Metrics(n.ctx)
					return strings.Contains(metrics, `policy="`+policy+`"`)
				})
				if line := fmt.Sprintf("\ngo_sched_gomaxprocs_threads %d\n", threads); !strings.Contains(metrics, line) {
					t.Errorf("with %s the metrics lack %q", policy, line)
				}
			}
			spec := harness.BrokerSpec{Metrics: true, Policies: []string{"retry"}}
			n.startBroker(spec)
			expect("retry", want.plain)
			spec.Instances = []string{n.Path("csi", "*.sock")}
			spec.Policies = []string{fmt.Sprintf("{name: wasm, wasm: %q, settings: {name: wasm}}", wasm)}
			n.must(n.broker.Configure(spec))
			expect("wasm", want.withWasm)
		})
	}
}
