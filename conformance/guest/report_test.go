//go:build guest

package guest

import (
	"context"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/mounts"
	"github.com/csiward/csiward/internal/wait"
)

// reportLimit is how soon the broker must report a failure.
const reportLimit = 15 * time.Second

// report is a line of the broker's log about a mount's condition. The log misses none, however short, and costs the guest little to read.
type report struct {
	at                      time.Time
	condition, volume, line string
}

var reportLine = regexp.MustCompile(`(?m)^time=(\S+) level=\w+ msg="mount is ([^"]+)".* volume=(\S+).*`)

func (n *node) reports() (reports []report) {
	n.t.Helper()
	for _, match := range reportLine.FindAllStringSubmatch(n.broker.Output(), -1) {
		at, err := time.Parse(time.RFC3339, match[1])
		must(n.t, err)
		reports = append(reports, report{at: at, condition: match[2], volume: match[3], line: match[0]})
	}
	return reports
}

// awaitReport returns the first report of the volume in that condition from since on. It returns "" on the side without a broker.
func (n *node) awaitReport(volume caller.Volume, condition string, since time.Time, limit time.Duration) (line string) {
	n.t.Helper()
	if n.broker == nil {
		return ""
	}
	// A report that comes late says more than none.
	ctx, cancel := context.WithDeadline(n.ctx, since.Add(limit+reportLimit))
	defer cancel()
	for last := false; ; last = wait.Sleep(ctx, 500*time.Millisecond) != nil {
		reports := n.reports()
		at := slices.IndexFunc(reports, func(r report) bool {
			return r.volume == volume.ID && r.condition == condition && !r.at.Before(since.Truncate(time.Millisecond))
		})
		if at >= 0 {
			took := reports[at].at.Sub(since).Round(time.Millisecond)
			if n.t.Logf("%s is reported %s after %s", volume.ID, condition, took); took > limit {
				n.t.Errorf("that is later than %s", limit)
			}
			return reports[at].line
		}
		if last {
			n.t.Errorf("%s was not reported %s within %s of %s", volume.ID, condition, limit, since.Format(time.TimeOnly))
			return ""
		}
	}
}

// expectReport is awaitReport for a failure that began at since.
func (n *node) expectReport(volume caller.Volume, condition string, since time.Time) (line string) {
	n.t.Helper()
	return n.awaitReport(volume, condition, since, reportLimit)
}

// expectNoReport fails the test if the broker has ever reported one of the volumes. It does not wait for the next probe.
func (n *node) expectNoReport(volumes ...caller.Volume) {
	n.t.Helper()
	if n.broker == nil {
		return
	}
	for _, r := range n.reports() {
		if slices.ContainsFunc(volumes, func(v caller.Volume) bool { return v.ID == r.volume }) {
			n.t.Errorf("a false alarm: %s", r.line)
		}
	}
}

func TestAMountThatGoesIsReportedAndNoOther(t *testing.T) {
	t.Parallel()
	play(t, subject{driver: "nfs.csi.k8s.io", profile: "nfs", habits: "noStage"}, func(n *node) {
		lost, kept := n.pod("lost", n.volume("lost", caller.Volume{Size: 1 << 20})), n.pod("kept", n.volume("kept", caller.Volume{Size: 1 << 20}))
		must(n.t, lost.start(time.Minute))
		must(n.t, kept.start(time.Minute))
		since := time.Now()
		must(n.t, mounts.Unmount(n.kubelet.Target(lost.Pod)))
		n.expectReport(lost.Volume, "gone", since)
		n.expectNoReport(kept.Volume)
		must(n.t, n.timed("the container keeps its mount", 5*time.Second, func() error { return lost.write(time.Minute) }))
		must(n.t, lost.end(time.Minute))
		must(n.t, kept.end(time.Minute))
	})
}
