//go:build guest

package guest

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

func TestTheBrokerReadsItsMemoryLimit(t *testing.T) {
	for name, enter := range map[string]string{
		"with the host's cgroups":   `exec "$@"`,
		"with a cgroup namespace":   `exec unshare --cgroup --mount sh -ec 'umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec "$@"' sh "$@"`,
		"with a limit on its slice": `mkdir "$0/service"; echo $$ >"$0/service/cgroup.procs"; exec "$@"`,
	} {
		t.Run(name, func(t *testing.T) {
			group := harnesstest.Cgroup(t, "memory")
			must(t, group.LimitMemory(64<<20))
			t.Cleanup(func() { sh(t, `test ! -d "$1" || until rmdir "$1"; do sleep 1; done`, group.Dir()+"/service") })
			rig := suite.Rig(t)
			// Only the size of its code section is read, and that would need over 100Mi.
			const codeBytes = 4 << 20
			module := append(binary.AppendUvarint([]byte("\x00asm\x01\x00\x00\x00\x0a"), codeBytes), make([]byte, codeBytes)...)
			must(t, os.WriteFile(rig.Path("large.wasm"), module, 0o600))
			broker, err := rig.LaunchBroker(t.Context(), harness.BrokerSpec{
				Instances: []string{rig.Path("csi", "*.sock")}, Policies: []string{fmt.Sprintf("{name: large, wasm: %q}", rig.Path("large.wasm"))},
				Wrapper: append(group.Wrapper(), "sh", "-ec", enter, group.Dir()),
			})
			must(t, err)
			if err := broker.Wait(t.Context()); !strings.Contains(broker.Output(), "the broker's limit is 64Mi") {
				t.Errorf("it ended with %v, and not for its limit", err)
			}
		})
	}
}
