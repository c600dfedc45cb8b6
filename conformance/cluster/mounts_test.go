//go:build cluster

package cluster

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
)

func TestAHalfFinishedPublishGivesThePodItsData(t *testing.T) {
	bothWays(t, "empty", spec{nodeConfig: "policies: [rollback]"}, func(t *trial) {
		t.cue(`[{fault: failAfterMount, method: NodePublishVolume, times: 1}, {fault: trustMount}]`)
		t.start(app{Name: "web"})
		got := t.read("web")
		t.expect(got == either(t, "", "v1"), "the pod started with %q", got)
	})
}

func TestAHalfFinishedPublishLetsThePodBeDeleted(t *testing.T) {
	bothWays(t, "stuck", spec{nodeConfig: "policies: [rollback]"}, func(t *trial) {
		t.cue(`[{fault: failAfterMount, method: NodePublishVolume, message: the store is sealed}]`)
		t.create(app{Name: "web"})
		t.awaitWarning("web", "FailedMount", "the store is sealed")
		if t.broker {
			t.removeCleanly("web")
		} else {
			uid := t.pod("web").Metadata.UID
			t.expectStuck("web")
			t.expect(t.mounted(uid), "no mount was leaked")
		}
	})
}

func TestAReadOnlyManyClaimCannotBeWritten(t *testing.T) {
	bothWays(t, "readonly", spec{Controller: true, nodeConfig: "policies: [readonly]"}, func(t *trial) {
		t.start(app{Name: "web", Claim: "models", Mode: "ReadOnlyMany"})
		err := t.write("web", "scribble")
		if t.broker {
			t.expect(err != nil && strings.Contains(err.Error(), "Read-only file system"), "the write gave %v, want EROFS", err)
		} else {
			t.must(err)
			t.expect(t.read("web") == "scribble", "the write did not reach the volume")
		}
	})
}

// After a final error kubelet deletes the volume's directory and its own record, unless something is in the
// way. So what a failed republish costs depends on what the driver leaves at the target.
func TestAFailedRepublish(t *testing.T) {
	t.Parallel()
	s := spec{Republish: true, nodeConfig: "policies: [republish]"}
	t.Run("mount kept", func(t *testing.T) {
		bothWays(t, "kept", s, func(t *trial) {
			t.failRepublish(app{Name: "web"}, "fail")
			t.expect(t.read("web") == "v1", "the pod lost its data")
			t.expect(t.refresh("web") == "v2", "the pod does not see the next refresh")
		})
	})
	t.Run("directory emptied", func(t *testing.T) {
		bothWays(t, "emptied", s, func(t *trial) {
			t.failRepublish(app{Name: "web", Plain: true}, "failAndCleanUp")
			got := t.refresh("web")
			t.expect(got == either(t, "", "v2"), "after the next refresh the pod sees %q", got)
		})
	})
	t.Run("target unmounted", func(t *testing.T) {
		bothWays(t, "unmounted", s, func(t *trial) {
			t.failRepublish(app{Name: "web"}, "failAndCleanUp")
			if t.broker {
				t.removeCleanly("web")
			} else {
				t.expectStuck("web")
			}
		})
	})
}

func (t *trial) failRepublish(a app, fault string) {
	t.Helper()
	t.start(a)
	t.expect(t.read(a.Name) == "v1", "the pod started without its data")
	t.cue("[{method: NodePublishVolume, message: the store is sealed, fault: " + fault + "}]")
	t.resync(a.Name)
	t.awaitWarning(a.Name, "FailedMount", "the store is sealed")
}

// refresh lets the next republish bring new content, and returns what the pod then sees.
func (t *trial) refresh(name string) string {
	t.Helper()
	before := t.answered(publish, codes.OK)
	t.store("v2")
	t.cue("[]")
	t.await("a republish has passed", func() bool { return t.answered(publish, codes.OK) > before })
	return t.read(name)
}
