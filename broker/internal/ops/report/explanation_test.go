package report_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/bypass"
)

func troubled(now time.Time) report.Volume {
	target, earlier := history.Location{Target: "/t"}, now.Add(-90*time.Second)
	return report.Volume{
		Driver: "d", Bypasses: []bypass.Rule{{Scope: bypass.Scope{Policy: "limits"}, Since: earlier}},
		Records: []evidence.ExplainedRecord{{Kind: "publish", Path: "/t", State: "in-doubt", Pinned: []string{"readonly"}, Mount: "nothing is mounted"}},
		VolumeHistory: history.VolumeHistory{
			Volume: "vol\x1b", FirstError: &history.Failure{Time: earlier, Method: "Publish", Location: target, Code: "INTERNAL", Message: "a\nb"},
			Running: []history.Running{{Method: "Publish", Location: target, State: trace.AtDriver, AgeSeconds: 2}},
			Calls: []history.Entry{{
				Method: "Publish", Location: target, First: earlier, Last: now, Count: 7, Code: "UNAVAILABLE", Message: "later",
				Steps: []history.Step{
					{Kind: trace.Decided, Policy: "deadline", Action: "schedule"},
					{Kind: trace.Broke, Policy: "mine", Action: "skip", Text: "trap"},
					{Kind: trace.Sent, Action: "attempt", Delivery: "LOST", Code: "UNAVAILABLE", Text: "EOF", Count: 2},
					{Kind: trace.Decided, Policy: "retry", Observed: true, Action: "retry", Text: "again"},
					{Kind: trace.Decided, Policy: "rollback", Action: "undo", Text: "leftover"},
					{Kind: trace.Refused, Policy: "rollback", Action: "undo", Guarantee: "G4", Text: "in doubt"},
					{Kind: trace.Enforced, Action: "recode", Guarantee: "G3", Text: "not final"},
				},
			}},
		},
	}
}

func TestExplanationText(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 1, 30, 0, time.UTC)
	const want = `Volume vol\x1b of d
Bypassed: policy limits for every volume, since 2030-01-01T00:00:00Z
First error, 1m30s ago: Publish /t
  INTERNAL: a\nb
Calls:
  0ms ago  Publish  UNAVAILABLE  7 times in 1m30s  /t
      the module of mine failed, so skip: trap
      attempt (2 times): never answered, UNAVAILABLE: EOF
      retry only observes, and would have decided retry: again
      rollback decided undo: leftover
      the broker refused undo to rollback (G4): in doubt
      the broker stepped in (G3, recode): not final
      the caller got UNAVAILABLE: later
Running for 2.0s, at-driver: Publish /t
Now:
  publish /t: in-doubt, pinned readonly
      mount: nothing is mounted
`
	if diff := cmp.Diff(want, report.Explanation{Now: now, Volumes: []report.Volume{troubled(now)}}.Text()); diff != "" {
		t.Error(diff)
	}
}

func TestALongStoryFitsAScreenAndKeepsItsEnds(t *testing.T) {
	now := time.Now()
	v := troubled(now)
	for i := range 31 {
		call := v.Calls[0]
		call.Target = fmt.Sprint("/pod-", i)
		v.Calls, v.Records, v.Running = append(v.Calls, call), append(v.Records, v.Records[0]), append(v.Running, v.Running[0])
	}
	text := report.Explanation{Now: now, Volumes: []report.Volume{v}}.Text()
	if strings.Count(text, "\n") > 50 || !strings.Contains(text, "First error") || !strings.Contains(text, "/pod-30") || !strings.Contains(text, "(203 earlier calls)") {
		t.Error(text)
	}
}
