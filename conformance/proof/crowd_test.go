//go:build long

package proof

import (
	"fmt"
	"testing"

	"github.com/csiward/csiward/conformance/internal/caller"
)

// The broker does not go through a volume's own mounts at each call, and must still see a new one of another's.
func TestDiskcheckSeesAnotherVolumeAmongTheManyPodsOfADisk(t *testing.T) {
	t.Parallel()
	for name, volume := range map[string]caller.Volume{"a filesystem": {FsType: "ext4"}, "raw": {Block: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newLUNNode(t, "{use: diskcheck, settings: {sharedDisk: report}}", "")
			first, second := n.volume("first", volume), n.volume("second", volume)
			second.Device = n.lun(&first).Name()
			for i := range 4 {
				n.must(n.kubelet.Mount(n.ctx, caller.Pod{Name: fmt.Sprint("early-", i), Volume: first}))
			}
			n.must(n.kubelet.Mount(n.ctx, caller.Pod{Name: "other", Volume: second}))
			n.wait("the report", func() bool { return hasLine(n.broker.Output(), "already backs volume vol-first") })
			n.must(n.kubelet.Mount(n.ctx, caller.Pod{Name: "late", Volume: first}))
			n.awaitLogged("already backs volume vol-second", 1)
		})
	}
}
